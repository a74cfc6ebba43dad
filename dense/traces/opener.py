"""Opening trace files, whether local or remote, and plain, gzipped or in a zip."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, BinaryIO, cast

from dense.core.errors import InputError, import_extra
from dense.traces.file_ranges import FileRange, is_url

if TYPE_CHECKING:
    from zipfile import ZipFile

LARGEST_WHOLE = 1 << 29  # of a file that cannot be read in pieces

_READ_BYTES = 1 << 22


class Opener(ExitStack):
    """Opens files. A zip stays open until the `with` block ends, since listing it for each member would be slow."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[str, ZipFile] = {}

    def archive(self, path: str) -> "ZipFile":
        from dense.traces.archives import open_archive

        if path not in self._archives:
            self._archives[path] = self.enter_context(open_archive(self.enter_context(_stored(path)), path))
        return self._archives[path]

    @contextmanager
    def open(self, part: FileRange) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """Open a file, and yield its content and the file as stored. The two differ under gzip."""
        with self._member(part) if part.archive else _stored(part.path) as stored:
            try:
                yield (cast(BinaryIO, gzip.GzipFile(fileobj=stored)) if part.gzipped else stored), stored
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                kind = "gzip" if part.gzipped else "zip"
                raise InputError(f"{part.path} is not a whole {kind} file: {error}.") from None

    @contextmanager
    def _member(self, part: FileRange) -> Iterator[BinaryIO]:
        from lzma import LZMAError
        from zipfile import BadZipFile

        try:
            with self.archive(part.archive).open(part.member) as member:
                yield cast(BinaryIO, member)
        except (BadZipFile, LZMAError, NotImplementedError) as error:
            raise InputError(f"{part.path} cannot be unzipped: {error}. Unpack it, and give the folder.") from None


def _stored(path: str) -> AbstractContextManager[BinaryIO]:
    return import_extra("fsspec", "dask").open(path) if is_url(path) else io.FileIO(path)


def read_whole(file: BinaryIO, part: FileRange, advice: str) -> bytes:
    file.seek(0)
    content = io.BytesIO()
    while part.size <= LARGEST_WHOLE and content.tell() <= LARGEST_WHOLE and content.write(file.read(_READ_BYTES)):
        pass
    if max(part.size, content.tell()) > LARGEST_WHOLE:
        raise InputError(f"{part.path} holds over {LARGEST_WHOLE >> 20} MB. {advice}, which has no limit.")
    return content.getvalue()
