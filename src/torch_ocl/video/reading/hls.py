"""Fetches what an HLS playlist at an address names, for FFmpeg's demuxer."""

import base64
import io
import re
from collections.abc import Callable
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import urljoin

import av

from torch_ocl.video.errors import VideoError
from torch_ocl.video.reading.http import TIMEOUT_SECONDS, Client, HttpFile

SIGNATURE = b"#EXTM3U"
_ADDRESS = re.compile(r'^[^#\s][^\r\n]*|(?<=URI=")[^"]+', re.MULTILINE)
_MAX_BYTES = 1 << 28  # of a playlist or an encrypted segment, which are read whole


class Fetcher:
    """Serves one demuxer. FFmpeg would pass over a segment that fails, so the first failure is raised instead."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._has_failed = False

    def open_arguments(self, options: dict[str, str]) -> dict[str, Any]:
        """For `av.open`."""
        playlist = self._open(self._client.url, {})
        playlist.name = self._client.url  # A live playlist is fetched again under this name.
        # Both would treat our file objects as connections of FFmpeg's own.
        options = options | {"http_persistent": "0", "http_multiple": "0"}
        arguments = {"format": "hls", "container_options": options, "timeout": TIMEOUT_SECONDS}
        return {"file": playlist, "io_open": self._io_open, **arguments}

    def _io_open(self, url: str, flags: int, options: dict[str, str]) -> Any:
        file = self._until_failure(self._open, url, options) or io.BytesIO()
        return SimpleNamespace(read=partial(self._until_failure, file.read), close=file.close)

    def _until_failure(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """PyAV keeps one exception until FFmpeg returns, and prints any further ones."""
        try:
            return b"" if self._has_failed else action(*arguments)
        except VideoError:
            self._has_failed = True
            raise

    def _open(self, url: str, options: dict[str, str]) -> Any:
        offset = int(options.get("offset", 0))
        file = HttpFile(self._client, url.removeprefix("crypto+"), offset)
        if url.startswith("crypto+"):
            encrypted = self._read_whole(file, int(options.get("end_offset", 0)) - offset)
            return io.BytesIO(_decrypt(encrypted, options["key"], options["iv"]))
        if not file.peek(len(SIGNATURE)).startswith(SIGNATURE):
            return file
        # FFmpeg cannot see where a redirect led, so relative addresses are resolved here.
        text = self._read_whole(file).decode(errors="replace")
        return io.BytesIO(_ADDRESS.sub(lambda found: urljoin(file.final_url, found[0]), text).encode())

    def _read_whole(self, file: HttpFile, count: int = 0) -> bytes:
        data = bytearray()
        with closing(file):
            while (count <= 0 or len(data) < count) and (chunk := file.read(1 << 20)):
                data += chunk
                if len(data) > _MAX_BYTES:
                    raise VideoError(f"{self._client.url}: a playlist or encrypted segment is over 256 MiB")
        return bytes(data[:count] if count > 0 else data)


def _decrypt(data: bytes, key: str, iv: str) -> bytes:
    """AES-128, by FFmpeg's `crypto` protocol on an address that holds the bytes themselves."""
    url = f"crypto+data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
    options = {"key": key, "iv": iv, "protocol_whitelist": "crypto,data", "raw_packet_size": str(1 << 20)}
    with av.open(url, "r", format="data", container_options=options) as plain:
        return b"".join(map(bytes, plain.demux()))
