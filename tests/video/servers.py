"""A web server and a proxy on the loopback address."""

import re
import selectors
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def self_signed(folder, name, alternative_name):
    """A PEM file with the certificate, and the key beside it."""
    path = folder / f"{name}.pem"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-days",
        "2",
    ]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName={alternative_name}"]
    subprocess.run([*command, "-out", path, "-keyout", path.with_suffix(".key")], check=True, capture_output=True)
    return path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """`files` holds bytes, or an address to redirect to. As a proxy, it answers for any host."""
        site = self.server
        site.requests.append(self.path)
        data = site.files.get(unquote(urlsplit(self.path).path))
        if site.authorization not in (None, self.headers["Authorization"]):
            return self.reply(401, {"WWW-Authenticate": 'Basic realm="videos"'})
        if not isinstance(data, bytes):
            return self.reply(302, {"Location": data}) if data else self.reply(404, {})
        if not site.has_ranges:
            return self.reply(200, {"Content-Length": len(data)} if site.has_lengths else {}, data)
        start = int(re.match(r"bytes=(\d+)", self.headers.get("Range", "bytes=0"))[1])
        headers = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}", "Content-Length": len(data) - start}
        return self.reply(206, headers, site.send(data, start))

    def do_CONNECT(self):
        self.server.requests.append(f"CONNECT {self.path}")
        port = int(self.path.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as far, selectors.DefaultSelector() as selector:
            self.reply(200, {})
            selector.register(far, selectors.EVENT_READ, self.connection)
            selector.register(self.connection, selectors.EVENT_READ, far)
            while data := (ready := selector.select()[0][0]).fileobj.recv(1 << 16):
                ready.data.sendall(data)

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):  # Clients hang up once they have what they want.
            super().handle()

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(files, certificate=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            site.socket = context.wrap_socket(site.socket, server_side=True, do_handshake_on_connect=False)
        site.url = f"{'https' if certificate else 'http'}://127.0.0.1:{site.server_port}"
        site.files, site.requests, site.authorization = dict(files), [], None
        site.has_ranges = site.has_lengths = True
        site.send = lambda data, start: data[start:]
        threading.Thread(target=site.serve_forever, args=(0.002,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
