"""The inventory: a list of host names, or YAML with settings for all hosts and for each."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dense.core import defaults
from dense.core.errors import InputError
from dense.core.units import parse_area
from dense.graph.document import MAX_GRAPH_BYTES, Document, Place, explain, read_document
from dense.graph.settings import ONE_OR_MORE, read_limited
from dense_overlay.errors import SetupError
from dense_overlay.links.addresses import Address

M = TypeVar("M", bound=BaseModel)

_ENTRY = re.compile(r"(?:(?P<user>[\w.][\w.@-]*)@)?(?P<host>\w[\w.-]*|\[[\w:.%]+\])(?::(?P<port>\d+))?", re.ASCII)


def _parse_host(text: str) -> dict[str, Any] | None:
    """Read [user@]host[:port]."""
    with suppress(ValueError):
        return {"host": str(ip_address(text))}
    match = _ENTRY.fullmatch(text)
    return {name: part.strip("[]") for name, part in match.groupdict().items() if part} if match else None


def _host_name(text: str) -> str:
    if _parse_host(text) is None:
        raise InputError(f"{text[:80]!r} is not a host. Give a name or an address, or user@name:port")
    return text


def _address(text: str) -> str:
    try:
        Address.parse(f"host:{text}" if text.isdecimal() else text, 1)
    except SetupError as error:
        raise InputError(str(error)) from None
    return text


def _area(value: object) -> tuple[float, ...]:
    return parse_area(",".join(map(str, value)) if isinstance(value, list) else str(value))


Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Where = Annotated[str, AfterValidator(_address)]


class HostSettings(BaseModel):
    """The settings that may be given for one host, or for all."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    user: Line | None = None
    port: Annotated[int, Field(ge=1, le=65_535)] | None = None
    python: Line = "python3"
    folder: Annotated[str, Field(pattern=r"^[^\x00-\x1f:]+$")] = "~/.local/share/dense/deploy"
    http: Where | None = None
    listen: Where | None = None
    tls: bool = True
    tls_cert: Line | None = None
    tls_key: Line | None = None
    cpu: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    env: dict[Variable, Annotated[str, Field(pattern=r"^[^\x00]*$")]] = Field(default_factory=dict)


class Host(HostSettings):
    """One entry of the inventory, with the settings for all hosts filled in."""

    host: Annotated[str, AfterValidator(_host_name), Field(description="Its name or address, as for ssh")]
    advertise: Where | None = None
    public_url: Annotated[str, AfterValidator(defaults.parse_url)] | None = None
    serves: Annotated[tuple[float, ...], BeforeValidator(_area)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InputError("Give both tls_cert and tls_key, or neither")
        if self.tls_cert and not self.tls:
            raise InputError("tls is false, yet a tls_cert is given")
        return self

    @property
    def name(self) -> str:
        return self.host if self.port in (None, 22) else str(Address(self.host, self.port or 0))

    @property
    def slug(self) -> str:
        """The name of the node's folder on the host."""
        return re.sub(r"[^\w.-]+", "-", self.name.lower()).strip("-")


class _FileSettings(HostSettings):
    """The top level of an inventory file."""

    hosts: Annotated[list[Any], ONE_OR_MORE, Field(min_length=1, description="A list of SSH hosts")]
    packages: Annotated[list[Line], ONE_OR_MORE] = Field(default_factory=list)
    extras: Annotated[list[Line], ONE_OR_MORE] = Field(default_factory=list)
    secrets: Annotated[list[Variable], ONE_OR_MORE] = Field(default_factory=list)
    key: Line | None = None
    ssh_config: Line | None = None


@dataclass(frozen=True)
class Inventory:
    """A checked inventory file, with its hosts and its shared settings."""

    path: Path
    hosts: list[Host]
    settings: _FileSettings

    def local(self, text: str) -> Path:
        """Resolve a path on this machine from the inventory's folder."""
        return self.path.absolute().parent / Path(text).expanduser()

    def beside(self, suffix: str) -> Path:
        return self.path.absolute().with_name(f"{self.path.stem}.cluster{suffix}")

    @property
    def ssh_config(self) -> Path | None:
        return self.local(self.settings.ssh_config) if self.settings.ssh_config else None

    def key_file(self, given: Path | None) -> Path:
        """Choose the key file. The inventory's comes first, as DENSE_KEY may be left from another cluster."""
        return self.local(self.settings.key) if self.settings.key else (given or defaults.key_file()).absolute()

    def secrets(self) -> dict[str, str]:
        """Read the listed secrets from this process's environment, as variables that graphs may use."""
        if unset := [name for name in self.settings.secrets if name not in os.environ]:
            raise InputError(f"{self.path} lists the secret {unset[0]}. Export that variable here first.")
        values = {name: os.environ[name] for name in self.settings.secrets}
        return values | ({"DENSE_SECRETS": ",".join(values)} if values else {})

    def find(self, text: str) -> Host:
        """Find a host by its name. One that is no longer listed gets the settings that are given for all."""
        wanted = _host(Document(text), (), text, self.settings)
        matches = [host for host in self.hosts if host.slug == wanted.slug]
        matches = matches or [host for host in self.hosts if host.host == text]
        if len(matches) > 1:
            raise InputError(f"Several hosts are named {text}. Choose from: {', '.join(one.name for one in matches)}.")
        return matches[0] if matches else wanted


def read_inventory(path: Path) -> Inventory:
    content = read_limited(path, MAX_GRAPH_BYTES)
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path} is not text. Save it as UTF-8.") from None
    words = re.findall(r"[^\s,]+", re.sub(r"#.*", "", text))
    if not words:
        raise InputError(f"{path} lists no hosts. Give one name on each line.")
    bare_names = all(map(_parse_host, words)) or not re.search(r":\s|^\s*[-\[{]", text + "\n", re.MULTILINE)
    document = Document(str(path), words) if bare_names else read_document(text, str(path))
    listed = not isinstance(document.value, dict)
    top_level = {"hosts": document.value} if listed else document.value
    settings = _checked(_FileSettings, document, (), top_level, "An inventory")
    places: list[Place] = [(index,) if listed else ("hosts", index) for index in range(len(settings.hosts))]
    hosts = [_host(document, place, entry, settings) for place, entry in zip(places, settings.hosts, strict=True)]
    slugs = Counter(host.slug for host in hosts)
    if twice := [(place, host) for place, host in zip(places, hosts, strict=True) if slugs[host.slug] > 1]:
        raise document.refuse([(twice[-1][0], f"{twice[-1][1].name} is listed twice.")])
    inventory = Inventory(path, _with_ports(hosts), settings)
    if inventory.ssh_config and not inventory.ssh_config.is_file():
        raise document.refuse([(("ssh_config",), f"There is no file {inventory.ssh_config}.")])
    return inventory


def _host(document: Document, place: Place, entry: object, settings: _FileSettings) -> Host:
    own: dict[str, Any] = dict(entry) if isinstance(entry, dict) else {"host": entry}
    if isinstance(own.get("host"), str):
        own |= _parse_host(own["host"]) or {}
    if isinstance(own.get("env"), dict):
        own["env"] = settings.env | own["env"]
    return _checked(Host, document, place, settings.model_dump(include=set(HostSettings.model_fields)) | own, "A host")


def _checked(model: type[M], document: Document, place: Place, value: dict[str, Any], owner: str) -> M:
    try:
        return model.model_validate({name: given for name, given in value.items() if given is not None})
    except ValidationError as error:
        raise document.refuse([((*place, *at), text) for at, text in explain(error, model, owner)]) from None


def _with_ports(hosts: list[Host]) -> list[Host]:
    """Give entries with one host name consecutive HTTP ports, since they may be one machine."""
    before: Counter[str] = Counter()
    numbered = []
    for host in hosts:
        numbered.append(host.model_copy(update={"http": host.http or str(defaults.HTTP_PORT + before[host.host])}))
        before[host.host] += 1
    return numbered
