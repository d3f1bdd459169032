"""A server on loopback that speaks enough of S3, and plain HTTP, for the tests of reading.

It can misbehave on request. Writing is tested against moto.
"""

import hashlib
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

PAGE = 50


def tag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def serve(self):
        store, url = self.server, urlsplit(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = {name: values[0] for name, values in parse_qs(url.query, keep_blank_values=True).items()}
        key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
        store.requests.append((self.command, self.path))
        store.before(self)
        if time.monotonic() < store.busy_until:
            return self.answer(503, "<Error><Code>SlowDown</Code></Error>")
        if key.startswith("denied") or ("X-Amz-Signature" in query and self.command != "GET"):
            request = escape(f"{self.path} {self.headers}")
            return self.answer(403, f"<Error><Code>SignatureDoesNotMatch</Code><Request>{request}</Request></Error>")
        if "list-type" in query:
            return self.list(query)
        return self.get(store.objects.get(self.path, store.objects.get(key)))

    do_GET = do_HEAD = do_PUT = serve

    def list(self, query):
        after = query.get("continuation-token") or query.get("start-after", "")
        objects = sorted(self.server.objects.items())
        found = [(key, data) for key, data in objects if key.startswith(query.get("prefix", "")) and key > after]
        items = [
            f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size><ETag>{tag(data)}</ETag>"
            "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            for key, data in found[:PAGE]
        ]
        if len(found) > PAGE:
            items.append(f"<NextContinuationToken>{escape(found[PAGE - 1][0])}</NextContinuationToken>")
        self.answer(200, f"<ListBucketResult>{''.join(items)}</ListBucketResult>")

    def get(self, data):
        if data is None:
            return self.answer(self.server.status_of_missing)
        if self.headers.get("If-Match", tag(data)) != tag(data):
            return self.answer(412)
        version = {"ETag": tag(data), "Last_Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not wanted or not self.server.has_ranges:
            return self.answer(200, data, **version)
        start = int(wanted[1]) if wanted[1] else max(0, len(data) - int(wanted[2]))
        part = data[start : int(wanted[2]) + 1] if wanted[1] and wanted[2] else data[start:]
        part = part[: self.server.longest_range]
        return self.answer(206, part, Content_Range=f"bytes {start}-{start + len(part) - 1}/{len(data)}", **version)


class Store(ThreadingHTTPServer):
    """`objects` has the bucket `bucket` by key, and plain pages by their path and query."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}
        self.requests = []
        self.busy_until = 0
        self.has_ranges = True
        self.longest_range = None
        self.status_of_missing = 404
        self.before = lambda request: None
        self.environment = {
            "AWS_ENDPOINT": self.url,
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_SESSION_TOKEN": "HUSH",
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """A client that fails drops its connections."""

    def upload(self, folder, prefix):
        files = [path for path in folder.rglob("*") if path.is_file()]
        self.objects |= {f"{prefix}/{path.relative_to(folder)}": path.read_bytes() for path in files}
