"""Answers a deploy's requests, one line of JSON each. Secrets arrive this way, and so never on a command line."""

import base64
import hashlib
import http.client
import json
import os
import shutil
import ssl
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from dense.deploy.remote.service import Service
from dense.deploy.remote.software import Failure, Software, keep_only, run, write_atomically

ANSWER = "dense-answer "  # marks our lines among whatever the login shell prints

_DENSE = ("-P", "-m", "dense")
_KEY, _KEYS_SEEN, _FINGERPRINT = "cluster.key", "keys-seen", "key-fingerprint"
_LAST_SOFTWARE = "last-software"  # outlasts a teardown, with the data that it wrote
_KEPT = ("node.log", "salt-digest", _KEYS_SEEN, _LAST_SOFTWARE)


class Agent:
    """Manages one node's folder on the host. Each public method is a request that a deploy can make."""

    def __init__(self, folder: str, name: str) -> None:
        self._root = Path.home() / Path(folder).expanduser()
        self._folder = self._root / "nodes" / name
        self._data = self._folder / "data"
        self._paths = ["--data", str(self._data), "--key", str(self._folder / _KEY)]
        self._service = Service(self._folder)
        self._replaced: dict[str, str] = {}

    def describe(self, tls_cert: str | None) -> dict[str, Any]:
        """Report the state of the host's node. It changes nothing, and gives away no secret."""
        key, service = self._read(_KEY), json.loads(self._read("service.json") or "{}")
        return {
            **self._service.state(),
            "at_boot": self._service.at_boot(),
            "has_data": (self._data / _FINGERPRINT).exists(),
            "key": key and digest_of(key),
            "salt": digest_of(json.loads(key)["salt"]) if key else self._read("salt-digest"),
            "keys_seen": (self._read(_KEYS_SEEN) or "").split(),
            "certificate": self._read(Path.home() / Path(tls_cert).expanduser() if tls_cert else "tls.pem"),
            "software": service.get("software"),
            "last_software": service.get("software") or json.loads(self._read(_LAST_SOFTWARE) or "null"),
            "advertise": service.get("advertise"),
        }

    def check_software(self, release: Mapping[str, Any]) -> dict[str, Any]:
        software = Software(self._root, release)
        return {"missing": software.missing, "ready": software.ready, "names": software.names}

    def install(self, release: Mapping[str, Any], wheels: Mapping[str, Sequence[str]], env: Mapping[str, str]) -> None:
        Software(self._root, release).install(wheels, env)

    def give_key(self, key: str) -> None:
        self._write(_KEY, key)
        self._write("salt-digest", digest_of(json.loads(key)["salt"]))
        self._write(_KEYS_SEEN, f"{self._read(_KEYS_SEEN) or ''}{digest_of(key)}\n")

    def switch(self, release: Mapping[str, Any], service: dict[str, Any], files: Mapping[str, str]) -> None:
        """Stop the node if it runs, and start it with these settings. What they replace is kept for `switch_back`."""
        software = Software(self._root, release)
        options = [os.path.expanduser(word) for word in service.pop("options")]  # noqa: PTH111
        service["command"] = [software.python, *_DENSE, "node", *self._paths, *options]
        service["env"] |= software.env
        service["software"] = software.names
        files = {**files, "service.json": json.dumps(service, indent=2)}
        self._replaced = {name: text for name in files if (text := self._read(name)) is not None}
        self._restart(files)

    def switch_back(self) -> None:
        self._restart(self._replaced)

    def set_join(self, join: list[str]) -> None:
        """Set the addresses that the node joins through at its next start."""
        service = json.loads(self._read("service.json") or "{}")
        if service and service["join"] != join:
            self._write("service.json", json.dumps(service | {"join": join}, indent=2))

    def disable(self) -> None:
        if self._folder.exists():
            self._service.disable()

    def call(self, method: str, path: str, token: str) -> dict[str, Any]:
        """Call the node, and add the keeper's state. The call stays on this host, so no certificate is checked."""
        answer: dict[str, Any] = {**self._service.state(), "status": None, "body": {}}
        if not answer["digest"]:
            return answer
        host, port, tls = json.loads(self._read("service.json") or "")["http"]
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
        connection = (
            http.client.HTTPSConnection(host, port, timeout=15, context=trusting)
            if tls
            else http.client.HTTPConnection(host, port, timeout=15)
        )
        with closing(connection), suppress(OSError, ValueError, http.client.HTTPException):
            connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            answer |= {"body": json.load(response), "status": response.status}
        return answer

    def logs(self, lines: int) -> list[str]:
        last: deque[str] = deque(maxlen=lines)
        for name in ("node.log.2", "node.log.1", "node.log"):
            last.extend((self._read(name) or "").splitlines())
        return list(last)

    def receive_backup(self, offset: int, chunk: str) -> None:
        with (self._folder / "backup").open("ab" if offset else "wb") as file:
            file.write(base64.b64decode(chunk))

    def restore(self, release: Mapping[str, Any], env: Mapping[str, str]) -> None:
        software, backup = Software(self._root, release), self._folder / "backup"
        try:
            self.set_data_aside()
            run("Restoring", [software.python, *_DENSE, "restore", backup, *self._paths], {**env, **software.env})
        finally:
            backup.unlink()

    def set_data_aside(self) -> None:
        """Rename the data folder of a node that is no member, since it could never start again."""
        if self._data.exists():
            self._data.rename(self._folder / time.strftime("data-until-%Y%m%dT%H%M%S"))

    def uninstall(self, purge: bool) -> str | None:
        """Remove the service, the secrets and the software. Returns where data was kept, if any."""
        self.disable()
        if self._folder.exists():
            self._write(_LAST_SOFTWARE, json.dumps(self.describe(None)["last_software"]))
            for path in self._folder.iterdir():
                if not path.is_dir() and not path.name.startswith(_KEPT):
                    path.unlink()
            if purge:
                shutil.rmtree(self._folder)
        self.remove_unused_software()
        return str(self._folder) if self._folder.exists() else None

    def remove_unused_software(self) -> None:
        """Delete the software that no node in this folder uses."""
        used: list[str] = []
        for service in self._root.glob("nodes/*/service.json"):
            used += json.loads(self._read(service) or "{}").get("software", [])
        keep_only(self._root, used)

    def _restart(self, files: Mapping[str, str]) -> None:
        self._service.stop()
        for name, text in files.items():
            self._write(name, text)
        self._service.start()

    def _read(self, name: str | Path) -> str | None:
        try:
            return (self._folder / name).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return None

    def _write(self, name: str, text: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / name, text)


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def serve() -> None:
    os.umask(0o077)
    agent = Agent(*json.loads(sys.stdin.readline()))
    while line := sys.stdin.readline():
        name, arguments = json.loads(line)
        try:
            answer = {"result": getattr(agent, name)(**arguments)}
        except (Failure, OSError) as error:
            answer = {"failure": str(error)}
        print(f"\n{ANSWER}{json.dumps(answer)}", flush=True)
