"""Which key file a node uses, and that it is the one its data was written with."""

import hashlib
from pathlib import Path

from dense.core.errors import InputError
from dense.node.process import defaults
from dense.node.process.settings import NodeSettings
from dense_overlay import keys

_MARK = "key-fingerprint"


def key_file_for(settings: NodeSettings) -> Path:
    """Only a node that founds a cluster, and was given no key file, makes one."""
    path, mark = settings.key or defaults.key_file(), settings.data / _MARK
    if not path.exists():
        if settings.join or mark.exists():
            raise InputError(f"There is no key file at {path}. Copy the cluster's there, or name it with --key.")
        if settings.key:
            raise InputError(f"There is no key file at {path}. Make one with: dense keygen {path}")
        keys.load_or_create(path)
    if mark.exists() and mark.read_text() != _fingerprint(keys.load(path)):
        raise InputError(
            f"The data in {settings.data} belongs to a cluster with another key file than {path}. "
            "Name that one with --key, or use another --data."
        )
    return path


def mark_folder(folder: Path, cluster_keys: keys.Keys) -> None:
    """Under another salt every device would get a second key, and count twice."""
    if not (folder / _MARK).exists():
        (draft := folder / f"{_MARK}.new").write_text(_fingerprint(cluster_keys))
        draft.replace(folder / _MARK)


def _fingerprint(cluster_keys: keys.Keys) -> str:
    return hashlib.blake2b(key=cluster_keys.salt, digest_size=16, person=b"dense.folder").hexdigest()
