"""The key file: a permanent salt, and link and token keys that rotate with an overlap."""

import json
import logging
import os
import secrets
import shlex
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from pathlib import Path

from dense_overlay.errors import SetupError

FORMAT = 1
SECRET_BYTES = 32
MAX_FILE_BYTES = 4096

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Keys:
    """A cluster's secrets. During a rotation `link` and `token` hold two keys: sign with the first, accept either."""

    salt: bytes = field(repr=False)
    link: tuple[bytes, ...] = field(repr=False)
    token: tuple[bytes, ...] = field(repr=False)

    def fingerprint(self, purpose: bytes) -> str:
        """Return a digest that identifies the cluster, and stays the same when its keys rotate."""
        return blake2b(key=self.salt, digest_size=16, person=purpose).hexdigest()


def generate() -> Keys:
    return Keys(_secret(), (_secret(),), (_secret(),))


def load(path: Path) -> Keys:
    try:
        with path.open("rb") as file:
            stored = json.loads(file.read(MAX_FILE_BYTES))
        if stored["format"] != FORMAT:
            raise SetupError(f"The key file {path} has format {stored['format']!r}; this version reads {FORMAT}.")
        (salt,) = _decode([stored["salt"]])
        return Keys(salt, _decode(stored["link"]), _decode(stored["token"]))
    except OSError as error:
        raise SetupError(f"Cannot read the key file {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise SetupError(f"{path} is not a key file. Copy it again from a node of the cluster.") from None


def check_private(path: Path) -> None:
    """Refuse a key file that is open to every user of the machine. Its group may read it. Windows has no such modes."""
    with suppress(OSError):
        if os.name == "posix" and (mode := path.stat().st_mode & 0o777) & 0o026 and path.is_file():
            raise SetupError(
                f"The key file {path} has the mode {mode:04o}, so other users could control the cluster. "
                f"Run: chmod 600 {shlex.quote(str(path))}"
            )


def save(keys: Keys, path: Path, *, overwrite: bool = True) -> None:
    """Write the file in one step, with mode 0600. Without `overwrite`, a file that is already there stays."""
    stored = {
        "format": FORMAT,
        "salt": keys.salt.hex(),
        "link": [key.hex() for key in keys.link],
        "token": [key.hex() for key in keys.token],
    }
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, "key")
            draft.touch(mode=0o600)
            draft.write_text(json.dumps(stored, indent=2) + "\n")
            _sync(draft)
            (os.replace if overwrite else os.link)(draft, path)
        _sync(path.parent)
    except OSError as error:
        if overwrite or not path.exists():
            raise SetupError(f"Cannot write the key file {path}: {error.strerror}.") from None


def load_or_create(path: Path) -> Keys:
    """Load a key file, making it if need be. Nodes that start together on one path all get the same keys."""
    if not path.exists():
        save(generate(), path, overwrite=False)
    return load(path)


def rotate(path: Path) -> Keys:
    """Put new link and token keys in front of the current ones, which stay valid until `finish_rotation`."""
    old = load(path)
    if len(old.link) > 1:
        raise SetupError(f"A rotation of {path} is under way. Finish it once every node has the file.")
    keys = replace(old, link=(_secret(), old.link[0]), token=(_secret(), old.token[0]))
    save(keys, path)
    return keys


def finish_rotation(path: Path) -> Keys:
    """Drop the previous keys, which ends the links and tokens made with them."""
    old = load(path)
    keys = replace(old, link=old.link[:1], token=old.token[:1])
    save(keys, path)
    return keys


class KeyFile:
    """The keys in a file that may be replaced while a node runs."""

    RECHECK_S = 1.0

    def __init__(self, path: Path) -> None:
        self.path = path
        self._keys = load(path)
        self._checked = time.monotonic()
        self._last_error = ""

    @property
    def keys(self) -> Keys:
        """The last good contents. A damaged file, or another cluster's, is reported once and ignored."""
        if time.monotonic() - self._checked >= self.RECHECK_S:
            self._checked = time.monotonic()
            try:
                fresh = load(self.path)
                if fresh.salt != self._keys.salt:
                    raise SetupError(f"The key file {self.path} now holds another cluster's keys.")
                if fresh != self._keys:
                    state = "the old and the new keys both work" if len(fresh.token) > 1 else "the old keys have ended"
                    log.info("The keys in %s have been rotated: %s", self.path, state)
                self._keys, self._last_error = fresh, ""
            except SetupError as error:
                if str(error) != self._last_error:
                    log.warning("%s The keys already loaded stay in use.", error)
                self._last_error = str(error)
        return self._keys


def _secret() -> bytes:
    return secrets.token_bytes(SECRET_BYTES)


def _decode(texts: list[str]) -> tuple[bytes, ...]:
    keys = tuple(bytes.fromhex(text) for text in texts)
    if len(keys) not in (1, 2) or any(len(key) != SECRET_BYTES for key in keys):
        raise ValueError("wrong number or length of keys")
    return keys


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
