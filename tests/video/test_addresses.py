"""Videos over HTTP and HTTPS."""

import os
import subprocess
from contextlib import ExitStack

import pytest
import torch
from video.servers import self_signed, serving
from video.support import CLIPS, sequential_decode

from torch_ocl.video import TruncatedVideoWarning, VideoDecoder, VideoError
from torch_ocl.video.reading import http, source
from torch_ocl.video.testing.synthetic import encode

pytestmark = pytest.mark.filterwarnings("error")

TS = encode("libx264", "mpegts")
FILES = {"/clip.ts": TS, "/clip.mp4": encode("libx264")}
EXPECTED = {name: sequential_decode(data) for name, data in FILES.items()}  # no two runs of x264 need agree
KEY = bytes(range(16))


def playlist(*lines):
    entries = (line if line.startswith("#") else f"#EXTINF:0.6,\n{line}" for line in lines)
    return "\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:2", *entries, "#EXT-X-ENDLIST\n"]).encode()


def master(address):
    return f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1000\n{address}\n".encode()


def key_line(address):
    return f'#EXT-X-KEY:METHOD=AES-128,URI="{address}",IV=0x{KEY.hex()}'


def assert_reads(url, **arguments):
    expected = EXPECTED["/clip.mp4" if url.endswith(".mp4") else "/clip.ts"]
    with VideoDecoder(url, num_decoders=2, **arguments) as decoder:
        assert torch.equal(decoder[::-7], expected.flip(0)[::7])


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """All but `unknown` are in the `trusted` file."""
    folder = tmp_path_factory.mktemp("certificates")
    names = {"good": "IP:127.0.0.1", "unknown": "IP:127.0.0.1", "misnamed": "DNS:other.invalid"}
    paths = {name: self_signed(folder, name, host) for name, host in names.items()}
    (folder / "trusted").write_text(paths["good"].read_text() + paths["misnamed"].read_text())
    return paths | {"trusted": folder / "trusted"}


@pytest.fixture
def serve(certificates, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "unused.invalid")  # With none set, the system's settings would count.
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates["trusted"]))
    with ExitStack() as stack:
        yield lambda certificate=None: stack.enter_context(serving(FILES, certificates.get(certificate)))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("kind", ["http", "https", "no ranges", "drops connections"])
def test_an_address_is_read(serve, monkeypatch, kind, name):
    monkeypatch.setattr(source, "_READ_BYTES", 2000)  # so that these small files need seeks
    monkeypatch.setattr(http, "_SKIP_BYTES", 1000)
    site = serve("good" if kind == "https" else None)
    site.has_ranges = kind != "no ranges"
    if kind == "drops connections":
        site.send = lambda data, start: data[start : start + 3000]
    assert_reads(site.url + name)


def test_a_stream_of_unknown_length_is_read(serve):
    site = serve()
    site.has_ranges = site.has_lengths = False
    assert_reads(f"{site.url}/clip.ts")


@pytest.mark.parametrize(("certificate", "cause"), [("unknown", "self.signed"), ("misnamed", "IP address mismatch")])
@pytest.mark.parametrize("route", ["direct", "redirect", "segment", "later segment", "variant", "key", "proxy"])
def test_a_bad_certificate_is_refused_wherever_it_is_met(serve, monkeypatch, capfd, route, certificate, cause):
    good, bad = serve("good"), serve(certificate)
    good.files["/start"] = {
        "redirect": f"{bad.url}/clip.ts",
        "segment": playlist(f"{bad.url}/clip.ts", f"{bad.url}/clip.ts"),
        "later segment": playlist(*["clip.ts"] * 6, f"{bad.url}/clip.ts", "clip.ts"),
        "variant": master(f"{bad.url}/list.m3u8"),
        "key": playlist(key_line(f"{bad.url}/key"), "clip.ts"),
    }.get(route)
    if route == "proxy":
        monkeypatch.setenv("https_proxy", serve().url)
    with pytest.raises(VideoError, match=f"certificate is refused .{cause}.*SSL_CERT_FILE"):
        VideoDecoder(f"{good.url}/start" if good.files["/start"] else f"{bad.url}/clip.ts")
    assert bad.requests == []
    assert "Traceback" not in capfd.readouterr().err


def test_a_private_authority_is_not_trusted_unasked(serve, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(VideoError, match="certificate is refused"):
        VideoDecoder(f"{serve('good').url}/clip.ts")


@pytest.mark.parametrize("name", ["/clip.mp4", "/list.m3u8"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxies(serve, monkeypatch, scheme, name):
    site, proxy = serve("good" if scheme == "https" else None), serve()
    site.files["/list.m3u8"] = proxy.files["/list.m3u8"] = playlist("clip.ts")
    monkeypatch.setenv(f"{scheme}_proxy", proxy.url)
    assert_reads(site.url + name)
    assert proxy.requests and len(site.requests) == (len(proxy.requests) if scheme == "https" else 0)
    proxy.requests.clear()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert_reads(site.url + name)
    assert proxy.requests == []


@pytest.mark.parametrize("kind", ["segments", "ranges", "moved variant", "encrypted"])
def test_hls(serve, kind):
    site, half = serve("good"), len(TS) // 376 * 188
    site.files |= {"/a/1.ts": TS[:half], "/a/2.ts": TS[half:], "/a/list.m3u8": playlist("1.ts", "2.ts"), "/key": KEY}
    ranges = (f"#EXT-X-BYTERANGE:{half}@0", "clip.ts", f"#EXT-X-BYTERANGE:{len(TS) - half}@{half}", "clip.ts")
    site.files["/moved.m3u8"] = "/a/list.m3u8"
    site.files["/start"] = {
        "segments": "/a/list.m3u8",
        "ranges": playlist(*ranges),
        "moved variant": master("moved.m3u8"),
        "encrypted": playlist(key_line("key"), "secret.ts"),
    }[kind]
    if kind == "encrypted":
        command = ["openssl", "enc", "-aes-128-cbc", "-K", KEY.hex(), "-iv", KEY.hex()]
        site.files["/secret.ts"] = subprocess.run(command, input=TS, capture_output=True, check=True).stdout
    assert_reads(f"{site.url}/start")


def test_a_missing_segment_is_an_error_and_no_gap(serve):
    site = serve()
    site.files["/list.m3u8"] = playlist("clip.ts", "absent.ts", "clip.ts")
    with pytest.raises(VideoError, match="absent.ts: cannot be read .*404"):
        VideoDecoder(f"{site.url}/list.m3u8")


def test_a_cut_file_is_told_from_a_failing_server(serve):
    site = serve()
    site.files["/cut.mp4"] = (CLIPS / "truncated_faststart.mp4").read_bytes()
    with pytest.warns(TruncatedVideoWarning, match="first 34 frames"):
        VideoDecoder(f"{site.url}/cut.mp4")
    site.send = lambda data, start: data[start:6000]
    with pytest.raises(VideoError, match="connection closed after 6,000 of"):
        VideoDecoder(f"{site.url}/clip.ts")


def test_a_password_goes_to_its_own_server_only_and_into_no_message(serve):
    site, other = serve(), serve()
    site.authorization = other.authorization = "Basic bWU6c0BmZQ=="
    site.files |= {"/my clip é.ts": TS, "/away": f"{other.url}/clip.ts"}
    address = site.url.replace("//", "//me:s%40fe@")
    assert_reads(f"{address}/my clip é.ts")
    with pytest.raises(VideoError, match=f"^{site.url}/away: .*401"):
        VideoDecoder(f"{address}/away")


def test_a_playlist_at_an_address_opens_no_local_file(serve, tmp_path):
    site, path = serve(), tmp_path / "private.ts"
    path.write_bytes(TS)
    site.files |= {"/list.m3u8": playlist(path.as_uri()), "/moved": path.as_uri()}
    for name in ("/list.m3u8", "/moved"):
        with pytest.raises(VideoError, match="cannot be read"):
            VideoDecoder(site.url + name)


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat"])
def test_a_local_file_opens_nothing_that_it_names(serve, tmp_path, monkeypatch, name):
    site = serve()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "beside.ts").write_bytes(TS)
    for target in ("beside.ts", f"{site.url}/clip.ts"):
        concat = f"ffconcat version 1.0\nfile '{target}'\n".encode()
        (tmp_path / name).write_bytes(playlist(target) if name.endswith("m3u8") else concat)
        with pytest.raises(VideoError, match=f"{name}: this is a playlist"):
            VideoDecoder(name)
    assert site.requests == []
