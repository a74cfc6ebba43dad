"""Working out what each host lacks. A dry run stops here."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import Version

from dense.core.errors import InputError
from dense.deploy import certificates
from dense.deploy.hosts import ConnectedHost, HostGroup
from dense.deploy.release import Release
from dense.deploy.remote.agent import digest_of
from dense.deploy.ssh import HostFailure, remote_source
from dense_overlay import keys


def read_key(path: Path) -> str | None:
    """Return a key file's text in a canonical form that can be compared by digest, or None if there is no file."""
    if not path.exists():
        return None
    keys.load(path)  # refuses a damaged file
    return json.dumps(json.loads(path.read_bytes()), indent=2, sort_keys=True) + "\n"


@dataclass(frozen=True)
class HostPlan:
    """What a deploy must do on one host, and the settings and files that its node is to run with."""

    missing: list[str]  # software
    install: bool
    give_key: bool
    switch: bool  # the node must start or restart
    service: dict[str, Any]
    files: dict[str, str]

    def describe(self, remote: ConnectedHost) -> list[str]:
        starting = "restart" if remote.state["running"] else "start"
        steps = {
            f"install {', '.join(self.missing)}": bool(self.missing),
            "compile": self.install,
            "copy the key file": self.give_key,
            f"{starting} the node at {remote.addresses.url}": self.switch,
        }
        return [step for step, needed in steps.items() if needed]


def check_key(group: HostGroup, path: Path) -> None:
    """Refuse a key file that is another cluster's, or an old copy of this one's, before it replaces the hosts'."""
    key = read_key(path)
    for remote in (remote for remote in group.remotes if remote.state["salt"]):
        name = remote.host.name
        if key is None:
            raise InputError(f"{name} belongs to a cluster, but there is no key file at {path}. Give --key.")
        if remote.state["salt"] != digest_of(json.loads(key)["salt"]):
            raise InputError(
                f"{name} belongs to a cluster with another key file than {path}. Name that one with --key, "
                "or give this cluster another 'folder'."
            )
        digest, seen = digest_of(key), remote.state["keys_seen"]
        if digest in seen and digest != seen[-1]:
            raise InputError(f"The keys have been rotated since {path} was copied. Use the current key file.")


def check_not_older(group: HostGroup, release: Release) -> None:
    """Refuse a downgrade, since an older version may be unable to read what a newer one has stored."""
    ours = _version(release.packages[0].name)
    for remote in group.remotes:
        software = remote.state["last_software"]
        if software and remote.state["has_data"] and (theirs := _version(software[1])) > ours:
            raise InputError(
                f"This would downgrade {remote.host.name} from DENSE {theirs} to {ours}, so nothing was changed. "
                f"Deploy from {theirs} or newer. To go back, run with --teardown --purge, and then --restore "
                f"a backup that {ours} made."
            )


def _version(wheel_name: str) -> Version:
    return Version(wheel_name.split("-")[1])


async def plan_host(remote: ConnectedHost, release: Release, key: str | None, secrets: dict[str, str]) -> HostPlan:
    host, addresses, state = remote.host, remote.addresses, remote.state
    software = await remote.session.ask("check_software", release=release.manifest)
    files, certificate = {"keeper.py": remote_source("keeper")}, state["certificate"] if addresses.tls else None
    if host.tls_cert and not certificate:
        raise HostFailure(f"There is no file {host.tls_cert} on this host.")
    if addresses.self_signed and not (certificate and certificates.is_valid_for(certificate, addresses.public.host)):
        certificate, files["tls.key"] = certificates.make(addresses.public.host)
        files["tls.pem"] = certificate
    service: dict[str, Any] = {"options": addresses.options(), "http": addresses.local_endpoint}
    service |= {"env": host.env | secrets, "advertise": str(addresses.advertise)}
    service["digest"] = digest_of(json.dumps([service, software["names"], certificate], sort_keys=True))
    return HostPlan(
        missing=software["missing"],
        install=not software["ready"],
        give_key=key is None or state["key"] != digest_of(key),
        switch=state["digest"] != service["digest"],
        service=service,
        files=files,
    )
