"""Recognises files that are not text, by their suffixes and by their first bytes."""

import re
from typing import NamedTuple

from flowmr.core.errors import InputError
from flowmr.io.storage.addresses import shown


class FileType(NamedTuple):
    name: str
    advice: str
    suffixes: str = ""
    """Separated by spaces."""
    signature: bytes = b""
    """A pattern for the first bytes. It must not match a word that text could start with."""


_CONVERT = "Convert it to Parquet, CSV or JSON Lines, or take its bytes with read_files"
_UNPACK = "Unpack it first"
_RECOMPRESS = "Decompress it first, or use .gz, .bz2, .xz or .zst"

_OTHER_CODECS = (
    FileType("compressed with LZ4", _RECOMPRESS, ".lz4", rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18"),
    FileType("compressed with Snappy", _RECOMPRESS, ".snappy .sz", rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0"),
    FileType("compressed with LZO", _RECOMPRESS, ".lzo .lzo_deflate", rb"\x89LZO\0"),
    FileType("compressed with Brotli", _RECOMPRESS, ".br .brotli"),
    FileType("compressed with LZMA or lzip", _RECOMPRESS, ".lzma .lz", rb"\x5d\0\0|LZIP\x01"),
    FileType("compressed with Unix compress", _RECOMPRESS, ".z", rb"\x1f\x9d"),
    # Hadoop starts a block with two sizes of four bytes each.
    FileType(
        "compressed with Hadoop's Snappy, LZ4 or LZO",
        _RECOMPRESS,
        "",
        rb"\0[\0-\x08](?!\0{6})..\0[\0-\x08]..[^\0]",
    ),
)
_OTHER_FORMATS = (
    FileType(
        "a workbook", "Save its sheet as CSV", ".xls .xlsx .xlsm .xlsb .ods .numbers", rb"\xd0\xcf\x11\xe0"
    ),
    FileType("a zip archive", _UNPACK, ".zip .jar", rb"PK(\x03\x04|\x05\x06|\x07\x08)"),
    FileType("a tar archive", _UNPACK, ".tar .tgz .tbz2 .txz", rb".{257}ustar(\0|  \0)"),
    FileType("a 7z archive", _UNPACK, ".7z", rb"7z\xbc\xaf\x27\x1c"),
    FileType("a RAR archive", _UNPACK, ".rar", rb"Rar!\x1a\x07"),
    FileType("Avro", _CONVERT, ".avro", rb"Obj\x01[\x01-\x1f].{0,2}avro\.|Obj\x01[\0-\x08]"),
    FileType("ORC", _CONVERT, ".orc", rb"ORC(?=.{0,32}[\0\x08])[^ -~]|ORC.\0"),
    FileType(
        "Arrow IPC (Feather)", _CONVERT, ".arrow .arrows .feather .ipc", rb"ARROW1\0|FEA1\0|\xff{4}..\0\0"
    ),
    FileType("a Hadoop SequenceFile", _CONVERT, ".sequencefile", rb"SEQ[\x04-\x06]"),
    FileType("a SQLite database", _CONVERT, ".sqlite .sqlite3", rb"SQLite format 3\0"),
    FileType("a DuckDB database", _CONVERT, ".duckdb", rb".{8}DUCK.\0"),
    FileType("a NumPy file", _CONVERT, ".npy .npz", rb"\x93NUMPY"),
    FileType("a pickle", _CONVERT, ".pkl .pickle .joblib", rb"\x80[\x02-\x05]"),
    FileType("HDF5 or NetCDF", _CONVERT, ".h5 .hdf5 .hdf .nc", rb"\x89HDF\r\n|CDF[\x01\x02\x05]\0"),
    FileType("a statistics program's file", _CONVERT, ".sav .dta .sas7bdat .rds .rdata .mat"),
    FileType("a model's file", _CONVERT, ".pt .safetensors .onnx"),
    FileType("a file of binary records", _CONVERT, ".tfrecord .tfrecords .msgpack .bson .cbor .pb .dbf"),
    FileType("a document", _CONVERT, ".pdf .doc .docx .odt .pptx", rb"%PDF-\d\.\d\s+(%|\d+ 0 obj)"),
    FileType(
        "an image",
        "Take its bytes with read_files",
        ".png .jpg .jpeg .gif .tif .tiff .webp .bmp",
        rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a.{0,8}[^\t-~]|II\*\0|MM\0\*",
    ),
    FileType("sound or video", "Take its bytes with read_files", ".wav .mp3 .flac .ogg .mp4 .mov .avi"),
)
# What flowmr reads, by the name of its format or the suffix of its compression.
_READABLE = {
    "parquet": rb"PAR1[\0\x15]",
    "kv": rb"FLOWMRKV.\0",
    ".gz": rb"\x1f\x8b\x08",
    ".bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    ".xz": rb"\xfd7zXZ\0",
    ".zst": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    ".deflate": rb"\x78\x9c",
}
_BY_SUFFIX = {suffix: kind for kind in (*_OTHER_CODECS, *_OTHER_FORMATS) for suffix in kind.suffixes.split()}
_TELLING = 4 << 10
_CONTROLS = bytes(range(32)).translate(None, b"\t\n\r")


def unhandled_type(suffix: str) -> FileType | None:
    return _BY_SUFFIX.get(suffix)


def is_unhandled_codec(suffix: str) -> bool:
    return _BY_SUFFIX.get(suffix) in _OTHER_CODECS


def refusal(file: str, kind: FileType) -> InputError:
    return InputError(f"{shown(file)} is {kind.name}, which flowmr does not read. {kind.advice}.")


def readable_type(head: bytes) -> str:
    r"""The binary format or the compression that a file with these first bytes has, if flowmr reads it.

    >>> readable_type(b"PAR1\x15\x04"), readable_type(b"\x1f\x8b\x08"), readable_type(b"PAR1 is a gene")
    ('parquet', '.gz', '')
    """
    if not _may_be_binary(head):
        return ""
    return next((name for name, pattern in _READABLE.items() if re.match(pattern, head, re.DOTALL)), "")


def binary_refusal(head: bytes, codec: str, file: str) -> InputError | None:
    """The error for a file with these first bytes, if it must not be read as lines."""
    if not _may_be_binary(head):
        return None
    if format := readable_type(head):
        return InputError(f"{shown(file)} is {format}, not lines of text. Read it by itself, as {format}.")
    for kind in (*_OTHER_FORMATS, *_OTHER_CODECS):
        if kind.signature and re.match(kind.signature, head, re.DOTALL):
            return refusal(file, kind)
    lines = head[:_TELLING].decode(codec, "replace").removesuffix("\n").split("\n")
    if b"\0" in head[:_TELLING] and 2 * sum("\ufffd" in line for line in lines) > len(lines):
        return refusal(file, FileType("binary data", _CONVERT))
    return None


def _may_be_binary(head: bytes) -> bool:
    """Without a control character it is text whatever it spells, and no pattern has to be compiled."""
    start = head[:_TELLING]
    return start.translate(None, _CONTROLS) != start
