"""Wheels, made from what is installed here or built from a user's package, and named by what they hold."""

import base64
import hashlib
import io
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from email import message_from_bytes
from functools import cached_property
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from dense.core.errors import InputError

_WHEEL = b"Wheel-Version: 1.0\nGenerator: dense\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True)
class Wheel:
    """A wheel file, held in memory."""

    file_name: str
    content: bytes

    @property
    def project(self) -> str:
        return canonicalize_name(self.file_name.partition("-")[0])

    @cached_property
    def name(self) -> str:
        """The project, version and a digest of the files, which is the same whenever they were built."""
        digest = hashlib.sha256()
        with zipfile.ZipFile(io.BytesIO(self.content)) as archive:
            for path in sorted(archive.namelist()):
                digest.update(b"" if path.endswith("/RECORD") else _record(path, archive.read(path)).encode())
        return f"{'-'.join(self.file_name.split('-')[:2])}-{digest.hexdigest()[:12]}"

    def requirements(self) -> list[str]:
        with zipfile.ZipFile(io.BytesIO(self.content)) as archive:
            path = min((path for path in archive.namelist() if path.endswith(".dist-info/METADATA")), key=len)
            return message_from_bytes(archive.read(path)).get_all("Requires-Dist", [])

    def for_sending(self) -> tuple[str, str]:
        return self.file_name, base64.b64encode(self.content).decode()


def pack(project: str, version: str, files: Mapping[str, bytes], about: Mapping[str, str]) -> Wheel:
    """Pack files into a pure wheel. `about` has the files of its dist-info folder."""
    stem = f"{project.replace('-', '_')}-{version}"
    members = {**files, f"{stem}.dist-info/WHEEL": _WHEEL}
    members |= {f"{stem}.dist-info/{name}": text.encode() for name, text in about.items()}
    record = f"{stem}.dist-info/RECORD"
    members[record] = ("".join(_record(*member) for member in members.items()) + f"{record},,\n").encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, content in members.items():
            archive.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)
    return Wheel(f"{stem}-py3-none-any.whl", buffer.getvalue())


def repack(project: str, packages: Iterable[str]) -> Wheel:
    """Pack the files that this process imports, whether they came from a checkout, a wheel or git."""
    installed, files = distribution(project), {}
    for package in packages:
        folder = Path(import_module(package).__path__[0])
        for path in sorted(folder.rglob("*")):
            parts = path.relative_to(folder.parent).parts
            if path.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in parts):
                files["/".join(parts)] = path.read_bytes()
    about = {name: text for name in ("METADATA", "entry_points.txt") if (text := installed.read_text(name))}
    return pack(project, installed.version, files, about)


def build(package: Path | str) -> Wheel:
    """Build a user's package from a wheel, a project's folder, an archive, or anything else that pip can fetch."""
    if isinstance(package, Path) and package.suffix == ".whl":
        if not zipfile.is_zipfile(package) or package.name.count("-") < 4:
            raise InputError(f"{package} is not a wheel, or has been renamed.")
        return Wheel(package.name, package.read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "wanted.txt")  # and not the command line, since a URL may hold a password
        listing.write_text(package.as_uri() if isinstance(package, Path) else package)
        options = ["--quiet", "--disable-pip-version-check", "--no-input", "--no-deps", "--wheel-dir", scratch]
        command = [sys.executable, "-P", "-m", "pip", "wheel", *options, "--requirement", str(listing)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        built = list(Path(scratch).glob("*.whl"))
        if done.returncode or not built:
            raise InputError("Cannot build one of the packages:\n" + "\n".join(done.stderr.strip().splitlines()[-15:]))
        return Wheel(built[0].name, built[0].read_bytes())


def _record(path: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f'"{path}",sha256={digest},{len(content)}\n'
