"""Reads a GGUF file's metadata and table of tensors, and checks them against the file's length.

`gguf.GGUFReader` trusts every count, so a damaged one can take all memory, and it makes arrays for each token.
"""

import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

_SCALARS = {kind: np.dtype(scalar).newbyteorder("<") for kind, scalar in gguf.GGUFReader.gguf_scalar_to_np.items()}
_LENGTH = struct.Struct("<Q")
_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")
MOST_ITEMS = 1 << 22  # in one list; vocabularies and their merges have under a million
MOST_TEXT = 1 << 26  # bytes in one string


class GgufError(ValueError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        return "Cannot load {}: {}.".format(*self.args)


@dataclass(frozen=True)
class StoredTensor:
    name: str
    shape: tuple[int, ...]  # in PyTorch's order
    format: str  # such as "f16" or "q4_k"
    data: np.ndarray  # its bytes in the mapped file, with the last dimension in bytes


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: dict[str, Any]
    tensors: dict[str, StoredTensor]


def read(path: Path) -> Header:
    """For a split file, the first part's path and metadata, and every part's tensors."""
    header = _read_part(path)
    count = header.metadata.get("split.count", 0)
    if count in (0, 1):
        return header
    named = _PART.fullmatch(path.name)
    if not named or int(named["count"]) != count:
        raise GgufError(path, f"it is one of {count} parts, and their names must end like -00001-of-{count:>05}.gguf")
    parts: list[Header] = []
    tensors: dict[str, StoredTensor] = {}
    for index in range(count):
        part_path = path.with_name(f"{named['stem']}-{index + 1:05}-of-{count:05}.gguf")
        if not part_path.exists():
            raise GgufError(path, f"part {index + 1} of {count}, {part_path.name}, is missing")
        parts.append(header if part_path == path else _read_part(part_path))
        if (parts[-1].metadata.get("split.no"), parts[-1].metadata.get("split.count")) != (index, count):
            raise GgufError(part_path, f"its header does not call it part {index + 1} of {count}")
        tensors |= parts[-1].tensors
    expected = parts[0].metadata.get("split.tensors.count")
    if not expected == len(tensors) == sum(len(part.tensors) for part in parts):
        raise GgufError(path, f"its parts do not hold the {expected} tensors of one model")
    return Header(parts[0].path, parts[0].metadata, tensors)


class _Cursor:
    def __init__(self, path: Path, data: np.ndarray) -> None:
        self.path, self.data, self.position = path, data.data, 0

    def take(self, size: int) -> memoryview:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise GgufError(self.path, f"it is cut or damaged: its header runs past its {len(self.data):,} bytes")
        return self.data[start : self.position]

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def count(self, what: str, least_bytes: int, most: int = MOST_ITEMS) -> int:
        (count,) = _LENGTH.unpack(self.take(8))
        if count * least_bytes > len(self.data) - self.position:
            raise GgufError(self.path, f"it is cut or damaged: its header claims {count:,} {what}, more than it holds")
        if count > most:
            raise GgufError(self.path, f"it is damaged: its header claims {count:,} {what}, and the limit is {most:,}")
        return count

    def text(self) -> str:
        try:
            return str(self.take(self.count("bytes of text", 1, MOST_TEXT)), "utf-8")
        except UnicodeDecodeError:
            raise GgufError(self.path, f"it is damaged: the text before byte {self.position:,} is not UTF-8") from None

    def value(self, key: str) -> Any:
        (kind,) = self.numbers("<I")
        is_list = kind == gguf.GGUFValueType.ARRAY
        (kind,) = self.numbers("<I") if is_list else (kind,)
        count = self.count(f"items in {key!r}", 1) if is_list else 1
        if kind == gguf.GGUFValueType.STRING:
            values = [self.text() for _ in range(count)]
        elif scalar := _SCALARS.get(kind):  # type: ignore[call-overload]
            values = np.frombuffer(self.take(count * scalar.itemsize), scalar).tolist()
        else:
            raise GgufError(self.path, f"it is damaged: {key[:80]!r} has the unknown type {kind}")
        return values if is_list else values[0]


def _read_part(path: Path) -> Header:
    with path.open("rb") as file:
        if (start := file.read(4)) != b"GGUF":
            raise GgufError(path, f"it is not a GGUF file, since it begins with {start!r}" if start else "it is empty")
        data = np.asarray(np.memmap(file, mode="r"))
    cursor = _Cursor(path, data)
    _, version = cursor.numbers("<II")
    if version not in (2, 3):
        cause = "it is big-endian" if version in (2 << 24, 3 << 24) else f"its version of GGUF is {version}"
        raise GgufError(path, f"{cause}, and only little-endian versions 2 and 3 are known")
    tensor_count, key_count = cursor.count("tensors", 32), cursor.count("metadata keys", 13)
    metadata: dict[str, Any] = {}
    for _ in range(key_count):
        if (key := cursor.text()) in metadata:
            raise GgufError(path, f"it is damaged: the key {key[:80]!r} appears twice")
        metadata[key] = cursor.value(key)
    alignment = metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise GgufError(path, "it is damaged: its alignment is not a power of two")
    entries = sorted(_entry(cursor) for _ in range(tensor_count))
    return Header(path, metadata, _located(path, data, entries, cursor.position, alignment))


_Entry = tuple[int, str, tuple[int, ...], str, tuple[int, ...]]  # offset, name, shape, format, shape in bytes


def _entry(cursor: _Cursor) -> _Entry:
    name, (rank,) = cursor.text()[:200], cursor.numbers("<I")
    if not 1 <= rank <= 4:
        raise GgufError(cursor.path, f"it is damaged: the tensor {name!r} has {rank} dimensions")
    shape, (number, offset) = cursor.numbers(f"<{rank}Q")[::-1], cursor.numbers("<IQ")
    if number not in gguf.GGML_QUANT_SIZES:
        raise GgufError(cursor.path, f"the tensor {name!r} has the unknown block type {number}")
    kind = gguf.GGMLQuantizationType(number)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    if shape[-1] % values or not all(shape):
        raise GgufError(cursor.path, f"it is damaged: the {kind.name} tensor {name!r} cannot have the shape {shape}")
    return offset, name, shape, kind.name.lower(), (*shape[:-1], shape[-1] // values * size)


def _located(path: Path, data: np.ndarray, entries: list[_Entry], end: int, alignment: int) -> dict[str, StoredTensor]:
    """Tensors follow one another with only padding between, so a damaged offset, size or type shows."""
    tensors: dict[str, StoredTensor] = {}
    first = end + -end % alignment
    for offset, name, shape, format, byte_shape in entries:
        start = end + -end % alignment
        if first + offset != start or name in tensors:
            raise GgufError(path, f"it is damaged: the tensor {name!r} is repeated, or does not follow the one before")
        end = start + math.prod(byte_shape)
        if end > len(data):
            claimed = first + entries[-1][0] + math.prod(entries[-1][-1])
            raise GgufError(
                path, f"it is cut or damaged: its header claims {claimed:,} bytes, and it has {len(data):,}"
            )
        tensors[name] = StoredTensor(name, shape, format, data[start:end].reshape(byte_shape))
    return tensors
