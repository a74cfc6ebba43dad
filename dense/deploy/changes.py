"""What each host lacks. A dry run stops here."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dense.core.errors import InputError
from dense.deploy import certificates
from dense.deploy.fleet import Fleet, Target
from dense.deploy.release import Release
from dense.deploy.remote.agent import digest_of
from dense.deploy.ssh import HostFailure, remote_source
from dense_overlay import keys


@dataclass(frozen=True)
class Key:
    """The key file, and its text in one spelling."""

    keys: keys.Keys
    text: str


def read_key(path: Path) -> Key | None:
    if not path.exists():
        return None
    return Key(keys.load(path), json.dumps(json.loads(path.read_bytes()), indent=2, sort_keys=True) + "\n")


@dataclass(frozen=True)
class Change:
    missing: list[str]  # software
    install: bool
    give_key: bool
    switch: bool  # the node must start or restart
    service: dict[str, Any]
    files: dict[str, str]

    def describe(self, target: Target) -> list[str]:
        starting = "restart" if target.found["running"] else "start"
        steps = {
            f"install {', '.join(self.missing)}": bool(self.missing),
            "compile": self.install,
            "copy the key file": self.give_key,
            f"{starting} the node at {target.placing.url}": self.switch,
        }
        return [step for step, needed in steps.items() if needed]


def check_key(fleet: Fleet, path: Path) -> None:
    """Another cluster's key file, or an old copy of this one's, must not replace the hosts'."""
    key = read_key(path)
    for target in (target for target in fleet.targets if target.found["salt"]):
        if key is None:
            raise InputError(
                f"{target.host.name} belongs to a cluster, but there is no key file at {path}. Give --key."
            )
        text = key.text
        if target.found["salt"] != digest_of(json.loads(text)["salt"]):
            raise InputError(
                f"{target.host.name} belongs to a cluster with another key file than {path}. Name that one with --key, "
                "or give this cluster another 'folder'."
            )
        if digest_of(text) in target.found["keys_seen"] and digest_of(text) != target.found["keys_seen"][-1]:
            raise InputError(f"The keys have been rotated since {path} was copied. Use the current key file.")


async def work_out(target: Target, release: Release, key: Key | None, secrets: dict[str, str]) -> Change:
    host, placing, found = target.host, target.placing, target.found
    lacks = await target.session.ask("lacks", release=release.outline)
    files, certificate = {"keeper.py": remote_source("keeper")}, found["certificate"] if placing.tls else None
    if host.tls_cert and not certificate:
        raise HostFailure(f"There is no file {host.tls_cert} on this host.")
    if placing.self_signed and not (certificate and certificates.still_fits(certificate, placing.public.host)):
        certificate, files["tls.key"] = certificates.make(placing.public.host)
        files["tls.pem"] = certificate
    service: dict[str, Any] = {"options": placing.options(), "http": placing.from_the_host, "env": host.env | secrets}
    service["advertise"] = str(placing.advertise)
    service["digest"] = digest_of(json.dumps([service, lacks["names"], certificate], sort_keys=True))
    return Change(
        missing=lacks["missing"],
        install=not lacks["ready"],
        give_key=key is None or found["key"] != digest_of(key.text),
        switch=found["digest"] != service["digest"],
        service=service,
        files=files,
    )
