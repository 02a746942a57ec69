"""A file at an HTTP(S) address, read by range requests.

FFmpeg's own client checks no certificate for a playlist's segments and no name for a numeric host, and it ignores
`https_proxy`. So it makes no request.
"""

import errno
import re
import ssl
import string
from http.client import HTTPException, HTTPResponse
from http.cookiejar import CookieJar
from urllib import request
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit

from torch_ocl.video.errors import VideoError

TIMEOUT_SECONDS = 30.0
_SKIP_BYTES = 1 << 18  # Reading this far on is quicker than a new request.
_PRIVATE_AUTHORITY = "To trust a private authority, set SSL_CERT_FILE to a PEM file that holds its certificate"


class Client:
    """The trusted authorities, password and cookies for one video. Any thread may use it."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.url = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
        """Without the password, which messages must not show."""
        self._tls = ssl.create_default_context()
        self._cookies = CookieJar()
        self._passwords = request.HTTPPasswordMgrWithDefaultRealm()
        if parts.username is not None:
            site = f"{parts.scheme}://{urlsplit(self.url).netloc}"
            self._passwords.add_password(None, site, unquote(parts.username), unquote(parts.password or ""))

    def get(self, url: str, offset: int) -> HTTPResponse:
        # Not `build_opener`, whose handlers would let a playlist or a redirect reach local files and FTP.
        opener = request.OpenerDirector()
        for handler in (
            request.ProxyHandler(),
            request.HTTPHandler(),
            request.HTTPSHandler(context=self._tls),
            request.UnknownHandler(),
            request.HTTPRedirectHandler(),
            request.HTTPCookieProcessor(self._cookies),
            request.HTTPBasicAuthHandler(self._passwords),
            request.HTTPDigestAuthHandler(self._passwords),
            request.HTTPDefaultErrorHandler(),
            request.HTTPErrorProcessor(),
        ):
            opener.add_handler(handler)
        parts = urlsplit(url)
        path, query = (quote(part, safe=string.punctuation) for part in (parts.path, parts.query))
        headers = {"Range": f"bytes={offset}-", "User-Agent": "torch-ocl", "Accept": "*/*"}
        encoded = parts._replace(path=path, query=query).geturl()
        return opener.open(request.Request(encoded, headers=headers), timeout=TIMEOUT_SECONDS)

    def failure(self, url: str, error: Exception) -> VideoError:
        cause = error if isinstance(error, HTTPError) else getattr(error, "reason", error)
        subject = self.url if url == self.url else f"{self.url}: {url:.200}"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return VideoError(f"{subject}: the certificate is refused ({cause.verify_message}). {_PRIVATE_AUTHORITY}")
        return VideoError(f"{subject}: cannot be read ({cause})")


class HttpFile:
    """A binary file object for one thread. It asks the server again only after a seek or a lost connection."""

    def __init__(self, client: Client, url: str, position: int = 0, size: int | None = None) -> None:
        self._client = client
        self._url = self.final_url = url
        self._position = position
        self.size = size
        self._response: HTTPResponse | None = None
        self._received = 0  # the offset of the response's next byte
        self._has_ranges = False
        self._peeked = b""

    def peek(self, count: int) -> bytes:
        """The next bytes, which the following `read` gives again."""
        self._peeked = self.read(count)
        self._position -= len(self._peeked)
        return self._peeked

    def read(self, count: int) -> bytes:
        if self._peeked:
            data, self._peeked = self._peeked[:count], self._peeked[count:]
            self._position += len(data)
            return data
        if self.size is not None and self._position >= self.size:
            return b""
        gap = self._position - self._received
        is_reused = self._response is not None and gap >= 0 and (gap <= _SKIP_BYTES or not self._has_ranges)
        try:
            data = self._receive(self._response if self._response and is_reused else self._request(), count)
        except (OSError, HTTPException, ValueError) as error:
            self.close()
            if is_reused:  # Servers drop a connection that has been idle.
                return self.read(count)
            raise self._client.failure(self._url, error) from error
        self._position += len(data)
        return data

    def _request(self) -> HTTPResponse:
        self.close()
        self._response = response = self._client.get(self._url, self._position)
        self.final_url = response.url
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
        if response.status == 206 and span:
            self._has_ranges, self._received = True, int(span[1])
            self.size = None if span[2] == "*" else int(span[2])
        else:
            self._has_ranges, self._received, self.size = False, 0, response.length
        if self._received > self._position:
            raise HTTPException("the server sent another part of the file")
        return response

    def _receive(self, response: HTTPResponse, count: int) -> bytes:
        while data := response.read(min(self._position - self._received, _SKIP_BYTES) or count):
            self._received += len(data)
            if self._received > self._position:
                return data
        if self.size is not None and self._received < self.size:
            raise ConnectionError(f"the connection closed after {self._received:,} of {self.size:,} bytes")
        return b""

    def seekable(self) -> bool:
        return self.size is not None

    def seek(self, offset: int, whence: int) -> int:
        position = offset + (0, self._position, self.size or 0)[whence]
        if position < 0:
            return -errno.EINVAL
        self._position, self._peeked = position, b""
        return position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._response = None
