"""A hub on loopback that serves folders and can be made to fail. Point HF_ENDPOINT at its `url`."""

import hashlib
import json
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import quote, unquote

from guanaco_assets_tests.loopback import serve

SIGNATURE = "signed-secret-0123"
# A closed range of weights is taken for intake's if it is shorter than this, or begins where the header does.
_LEAST_DOWNLOAD = 2**14
_HEADER_STARTS = {".safetensors": "8", ".gguf": "0"}
_SENT_AT_ONCE = 2**20


@dataclass(frozen=True)
class Repo:
    folder: Path
    commit: str
    token: str | None
    gated: bool


@dataclass(frozen=True)
class Transfer:
    name: str
    start: int
    length: int


class FakeHub:
    """Like the real one, it redirects weights to a signed URL on another server.

    The faults are keyed by file name and touch only downloads, not intake's ranged reads.
    """

    def __init__(self):
        self.repos = {}
        self.resets = Counter()  # how many more downloads break off half-way
        self.corrupt = set()  # these arrive with a wrong byte
        self.stalled = set()  # these pause half-way, for as long as they are in the set
        self.status = None  # the answer to every request
        self.headers = {}  # and its headers
        self.silent = False  # no request is answered
        self.ignores_ranges = False
        self.bytes_per_second = None  # for each connection
        self.expired = 0  # how many more requests for a signed URL are refused
        self.renamed = {}  # a former name's present one
        self.calls = 0  # those that count against its rate limit
        self.redirects = 0
        self.requests = 0
        self.transfers = []
        self.authorizations = {"hub": set(), "files": set()}
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self._servers = ExitStack()

    def __enter__(self):
        self.url, self.files_url = (self._servers.enter_context(serve(_Handler, hub=self)).url for _ in range(2))
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._servers.close()

    def add(self, repo, folder, *, token=None, gated=False):
        """With a token the repo is private, or else `gated`. Returns the commit."""
        commit = hashlib.sha1(f"{repo} {folder}".encode()).hexdigest()
        self.repos[repo] = Repo(Path(folder), commit, token, gated)
        return commit


def sha256_of(path):
    """Remembered, since a large file takes longer to hash than a client waits."""
    return _sha256(path, path.stat().st_mtime_ns)


@cache
def _sha256(path, _modified):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server.hub
        signed = self.path.endswith(f"?Signature={SIGNATURE}")
        hub.authorizations["files" if signed else "hub"].add(self.headers["Authorization"])
        hub.requests += 1
        hub.calls += not signed
        if hub.silent:
            hub.closing.wait()
            return
        path = self.path.partition("?")[0]
        route = re.fullmatch(r"/api/models/(.+?)/revision/([^/]+)()", path) or re.fullmatch(
            r"/(.+?)/resolve/([^/]+)/(.+)", path
        )
        if hub.status or not route:
            self._answer(hub.status or 404, hub.headers)
        elif route[1] in hub.renamed:
            self._answer(307, {"Location": self.path.replace(route[1], hub.renamed[route[1]], 1)})
        else:
            self._serve(hub, hub.repos.get(route[1]), route[2], unquote(route[3]), signed)

    def _serve(self, hub, repo, revision, name, signed):
        allowed = repo and (signed or not repo.token or self.headers["Authorization"] == f"Bearer {repo.token}")
        if not allowed and not (repo and repo.gated):
            self._answer(401, {"X-Error-Code": "RepoNotFound"})
        elif revision not in ("main", repo.commit):
            self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif not name:
            files = (path.relative_to(repo.folder) for path in repo.folder.rglob("*") if path.is_file())
            listing = {"sha": repo.commit, "siblings": [{"rfilename": file.as_posix()} for file in files]}
            listing |= {"private": bool(repo.token) and not repo.gated, "gated": repo.gated and "manual"}
            self._answer(200, body=json.dumps(listing).encode())
        elif not allowed:
            self._answer(403, {"X-Error-Code": "GatedRepo"})
        elif ".." in name or not (repo.folder / name).is_file():
            self._answer(404, {"X-Error-Code": "EntryNotFound"})
        elif name.endswith(tuple(_HEADER_STARTS)) and not signed:
            hub.redirects += 1
            sha256 = sha256_of(repo.folder / name)
            location = f"{hub.files_url}{quote(unquote(self.path))}?Signature={SIGNATURE}"
            self._answer(302, {"Location": location, "X-Linked-ETag": f'"{sha256}"'})
        elif signed and hub.expired:
            hub.expired -= 1
            self._answer(403)
        else:
            self._send_file(hub, repo.folder / name, name)

    def _send_file(self, hub, path, name):
        size = path.stat().st_size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        header_start = _HEADER_STARTS.get(path.suffix)
        is_download = not (asked and asked[2]) or (
            header_start not in (None, asked[1]) and int(asked[2]) - int(asked[1]) >= _LEAST_DOWNLOAD
        )
        status, headers, start, end = 200, {}, 0, size
        if asked and not hub.ignores_ranges:
            start, end = int(asked[1]), min(size, int(asked[2] or size) + 1)
            if start >= size:
                self._answer(416)
                return
            status, headers = 206, {"Content-Range": f"bytes {start}-{end - 1}/{size}"}
        hub.transfers.append(Transfer(name, start, end - start))
        self._answer(status, headers, length=end - start)
        half, began = (start + end) // 2, time.monotonic()

        def send(first, stop):
            for offset in range(first, stop, _SENT_AT_ONCE):
                count = min(_SENT_AT_ONCE, stop - offset)
                if hub.bytes_per_second:
                    time.sleep(max(began + (offset + count - start) / hub.bytes_per_second - time.monotonic(), 0))
                self.connection.sendfile(file, offset, count)

        with path.open("rb") as file:
            send(start, half)
            with hub.lock:
                breaks = is_download and hub.resets[name] > 0
                hub.resets[name] -= breaks
            if breaks:
                return
            while is_download and name in hub.stalled and not hub.closing.wait(0.02):
                pass
            corrupt = is_download and name in hub.corrupt
            send(half, end - corrupt)
            if corrupt:
                file.seek(end - 1)
                self.wfile.write(bytes([file.read(1)[0] ^ 1]))

    def _answer(self, status, headers=None, body=b"", length=None):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": length or len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
