"""Zip archives, which are read in place and never unpacked to disk."""

import zipfile
from typing import BinaryIO

from dense.core.errors import InputError

MOST_MEMBERS = 100_000
MOST_EXPANSION = 200  # times the archive's own size, once it unpacks to more than _SMALL bytes

_SMALL = 1 << 26


def open_archive(file: BinaryIO, where: str) -> zipfile.ZipFile:
    """Open an archive that is within the limits. No member yields more bytes than its listed size."""
    size = file.seek(0, 2)
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise InputError(f"{where} is not a whole zip file: {error}.") from None
    members = archive.infolist()
    if len(members) > MOST_MEMBERS:
        raise InputError(f"{where} holds over {MOST_MEMBERS:,} files. Unpack it, and give the folder.")
    if sum(member.file_size for member in members) > max(_SMALL, MOST_EXPANSION * size):
        raise InputError(f"{where} unpacks to over {MOST_EXPANSION} times its size. If you trust it, unpack it first.")
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{where} needs a password. Unpack it, and give the folder.")
    return archive
