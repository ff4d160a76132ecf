"""A file's bytes, unpacked and decoded."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
lazy import chardet

from jbb.errors import InputError
from jbb.limits import MOST_EXPANSION, MOST_LINE, MOST_UNPACKED

type Opener = Callable[[], pa.NativeFile]

HEAD_BYTES = 3 * MOST_LINE  # a header and a row, however long
NOT_TEXT = "is not text in UTF-8, UTF-16 or Windows-1252; save the table as CSV in UTF-8"
_CODECS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "ascii"]
_DETECTED_BYTES = 64 << 20  # most of the largest sheet that Excel can save
# A small table of sorted trials may shrink a thousandfold; so may a part of a workbook.
_HARMLESS_BYTES, _HARMLESS_IN_ZIP = 128 << 20, 4 << 20
_USUAL_EXPANSION = 30
_UNREADABLE = (OSError, EOFError, UnicodeError, pa.ArrowException, zipfile.BadZipFile, zlib.error)


@contextmanager
def naming(source: Any) -> Iterator[None]:
    """Turn whatever goes wrong in reading into one InputError that names the source."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    prefix = "" if not name else "standard input: " if name == "-" else f"{name}: "
    try:
        yield
    except InputError as error:
        is_inside = str(error).startswith(f"{prefix[:-2].rstrip('/')}/")  # and named already
        raise InputError(f"{'' if is_inside else prefix}{error}") from None
    except FileNotFoundError:
        raise InputError(f"{prefix}there is no such file") from None
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{prefix}cannot be read: {cause}") from None


@dataclass(frozen=True)
class File:
    """A path, or the content of a stream or of an archive's member."""

    name: str
    content: bytes | None = None

    def raw(self) -> pa.NativeFile:
        return pa.OSFile(self.name) if self.content is None else pa.BufferReader(self.content)

    def read(self, size: int | None = None) -> bytes:
        with self.raw() as stream:
            return stream.read(size)

    @cached_property
    def signature(self) -> bytes:
        return self.read(8)

    @property
    def codec(self) -> str | None:
        return next(
            (name for mark, name in _CODECS.items() if re.match(mark, self.signature)), None
        )

    @property
    def is_parquet(self) -> bool:
        """By its name too, since a damaged part must be an error and not a file of another kind."""
        return self.signature[:4] == b"PAR1" or self.name.lower().endswith((".parquet", ".pq"))

    def as_text(self) -> Opener:
        """Opens the content as UTF-8."""

        def unpacked(raw: pa.NativeFile) -> pa.NativeFile:
            return pa.CompressedInputStream(raw, self.codec) if self.codec else raw

        with unpacked(raw := self.raw()) as stream:
            head = stream.read(HEAD_BYTES if self.codec else min(raw.size(), _DETECTED_BYTES))
            size = len(head)
            while size > _USUAL_EXPANSION * raw.tell() and (more := len(stream.read(HEAD_BYTES))):
                if (size := size + more) > _HARMLESS_BYTES:
                    _check_expansion(size, raw.tell())
                    break
        encoding = chardet.detect(
            head, max_bytes=len(head) or 1, include_encodings=_ENCODINGS, compat_names=False
        )["encoding"]
        if encoding is None:
            raise InputError(f"the file {NOT_TEXT}")
        encoding = "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding
        return lambda: pa.transcoding_input_stream(unpacked(self.raw()), encoding, "utf-8")


def _check_expansion(unpacked: int, packed: int) -> None:
    if unpacked > MOST_EXPANSION * packed:
        raise InputError(
            f"it unpacks to more than the limit of {MOST_EXPANSION} times its size; unpack it, or "
            "save the table as CSV or Parquet"
        )


def open_archive(content: bytes) -> zipfile.ZipFile:
    """Checked by the sizes that it declares, beyond which nothing is unpacked."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(part.file_size for part in archive.infolist()) > MOST_UNPACKED:
        raise InputError(
            f"it unpacks to more than the limit of {MOST_UNPACKED:,} bytes; unpack it, or save the "
            "table as CSV or Parquet"
        )
    dense = [p for p in archive.infolist() if p.file_size > MOST_EXPANSION * p.compress_size]
    size = sum(part.file_size for part in dense)
    if size > (_HARMLESS_IN_ZIP if is_workbook(archive) else _HARMLESS_BYTES):
        _check_expansion(size, sum(part.compress_size for part in dense))
    return archive


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return bool({"[Content_Types].xml", "content.xml"} & {*archive.namelist()})


def members(archive: zipfile.ZipFile) -> list[File]:
    """As in a folder, without the names that start with . or _."""
    if any(part.flag_bits & 1 for part in archive.infolist()):
        raise InputError("the archive has a password; unpack it")
    return [
        File(name, archive.read(name))
        for name in sorted(archive.namelist())
        if not name.endswith("/")
        and not any(part.startswith((".", "_")) for part in PurePosixPath(name).parts)
    ]
