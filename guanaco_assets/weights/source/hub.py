"""Reads a model on the Hugging Face hub.

This speaks to two of the hub's HTTP routes itself, because `huggingface_hub` has no ranged read of any
file, may wait without limit, borrows the operator's token and puts signed URLs in its errors.
"""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import requests
from requests.adapters import HTTPAdapter

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.outages import OutageError, Service, asked_pause
from guanaco_assets.redaction import redact
from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights import ranges
from guanaco_assets.weights.source.files import MAX_METADATA_BYTES, SourceGoneError, subfolder_of
from guanaco_assets.weights.values import PinnedSource

TIMEOUT_SECONDS = 30.0
_REPO = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_REPO_IN_A_PATH = re.compile(
    rf"/api/models/(?P<listed>{_REPO.pattern})/revision/|/(?P<read>{_REPO.pattern})/resolve/[0-9a-f]{{40}}/", re.ASCII
)


class _AddressRefusedError(OutageError):
    """The server that holds a file refused its signed address, which may have expired."""


class _Session(requests.Session):
    """Sends the given token to the hub alone, and never a login from `~/.netrc`."""

    def __init__(self, token: str | None) -> None:
        super().__init__()
        self.headers.update({"User-Agent": "guanaco", "Accept-Encoding": "identity"})
        if token:
            self.headers["Authorization"] = f"Bearer {token}"
        self.auth = lambda request: request
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(pool_maxsize=ranges.CONNECTIONS))

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        if urlsplit(prepared_request.url or "")[:2] != urlsplit(response.url)[:2]:
            prepared_request.headers.pop("Authorization", None)


class Hub:
    """One repo at one commit, as the holder of one token sees it. No token means anonymous."""

    def __init__(self, ref: ModelRef, token: str | None, pinned: PinnedSource | None = None) -> None:
        """Unless it is `pinned`, the hub is asked which commit the revision names now."""
        if not _REPO.fullmatch(ref.repo):
            raise RefusedError(f"{ref.repo!r} is not a model id. Write it like: org/name")
        if token and not re.fullmatch(r"[!-~]+", token):
            raise RefusedError("hf_token holds a space or a character that no token has. Copy it again.")
        self._ref = ref
        self._repo = ref.repo  # The hub's own name for it, once a redirect has told.
        self._prefix = f"{subfolder}/" if (subfolder := subfolder_of(ref)) else ""
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._host = self._endpoint.rpartition("//")[2].rpartition("@")[2]
        self._token = token
        self._session = _Session(token)
        self._asking = threading.Lock()
        self.is_public = not token  # With a token, only the hub's own word shows it.
        # What its answers have told of each file.
        self._addresses: dict[str, str | None] = {}
        self._elsewhere: set[str] = set()
        self._hashes: dict[str, str | None] = {}
        self._ranged: dict[str, bool] = {}
        self.label = f"{ref.repo}/{self._prefix}".rstrip("/")
        with ExitStack() as unless_opened:
            unless_opened.callback(self.close)
            self._commit, self.names = (pinned.commit, frozenset(pinned.files)) if pinned else self._newest()
            unless_opened.pop_all()

    def close(self) -> None:
        self._session.close()

    def commit_of(self, names: Iterable[str]) -> str:
        return self._commit

    def _newest(self) -> tuple[str, frozenset[str]]:
        revision = quote(self._ref.revision or "main", safe="")
        with self._get(f"{self._endpoint}/api/models/{self._ref.repo}/revision/{revision}") as response:
            try:
                listing = response.json()
                commit = listing["sha"]
                if not re.fullmatch(r"[0-9a-f]{40}", commit):
                    raise ValueError(commit)
                paths = [sibling["rfilename"] for sibling in listing["siblings"]]
                names = {path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)}
                self.is_public |= listing.get("private") is False and not listing.get("gated")
            except (ValueError, LookupError, TypeError, AttributeError):
                raise OutageError(
                    f"{self._host} did not answer as a model hub does. Check the network and HF_ENDPOINT.", Service.HUB
                ) from None
        return commit, frozenset(names)

    def read(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        """Up to `length` bytes from `start`, and the size of the whole file."""
        with self._get_file(name, f"{start}-{start + length - 1}", one_of_many=False) as response:
            if response.status_code == 416:  # nothing at `start`: the file is empty
                return b"", 0
            ranged = response.status_code == 206
            total = response.headers.get("Content-Range" if ranged else "Content-Length", "").split("/")[-1]
            skip = 0 if ranged else start
            # With no stated size, the only way to learn it is to read to the end.
            wanted = skip + length if total.isdecimal() else MAX_METADATA_BYTES + 1
            data = bytearray()
            for chunk in response.iter_content(ranges.PIECE_BYTES):
                data += chunk
                if len(data) >= wanted:
                    break
            return bytes(data[skip : skip + length]), int(total) if total.isdecimal() else len(data)

    def cached(self, name: str, size: int) -> Path | None:
        """The file in the user's own Hugging Face cache, which is only ever read.

        The commit alone settles the content, and the cache has a repo under whichever of its names was typed.
        """
        from huggingface_hub import constants

        with suppress(OSError, ValueError):
            for snapshot in Path(constants.HF_HUB_CACHE).glob(f"models--*/snapshots/{self._commit}"):
                if (path := snapshot / self._prefix / name).is_file() and path.stat().st_size == size:
                    return path
        return None

    def request(self, name: str, start: int, stop: int | None) -> ranges.Pieces:
        span = f"{start}-{stop - 1 if stop else ''}" if start or stop else None
        with self._get_file(name, span, one_of_many=bool(stop)) as response:
            skip = 0 if response.status_code == 206 else start
            for piece in response.iter_content(ranges.PIECE_BYTES):
                if len(piece) > skip:
                    yield piece[skip:]
                skip = max(skip - len(piece), 0)

    def serves_ranges(self, name: str) -> bool:
        if name not in self._ranged:
            self.read(name, 0, 1)
        return self._ranged[name]

    def sha256(self, name: str) -> str | None:
        if name not in self._hashes:
            self.read(name, 0, 1)
        return self._hashes[name]

    @contextmanager
    def _get_file(self, name: str, span: str | None, *, one_of_many: bool) -> Iterator[requests.Response]:
        with ExitStack() as opened:
            response = None
            if (one_of_many or name in self._elsewhere) and (address := self._address(name)):
                try:
                    response = opened.enter_context(self._get(address, name, span))
                except _AddressRefusedError:
                    if self._addresses.get(name) == address:
                        self._addresses.pop(name, None)
            if response is None:
                response = opened.enter_context(self._get(self._file_url(name), name, span))
            if not self._is_the_hubs(response.url):
                self._elsewhere.add(name)
            yield response

    def _address(self, name: str) -> str | None:
        """The signed address on another server that the hub redirects to.

        The hub limits how often it is asked, and a large file has thousands of ranges.
        """
        with self._asking:
            with suppress(KeyError):
                return self._addresses[name]
            target = self._target(asked := self._file_url(name), name)
            if self._file_url(name) != asked:
                target = self._target(self._file_url(name), name)
            address = self._addresses[name] = target if target and not self._is_the_hubs(target) else None
            return address

    def _target(self, url: str, name: str) -> str | None:
        with self._get(url, name, follow=False) as response:
            return response.next.url if response.next else None

    def _note_new_name(self, response: requests.Response) -> None:
        """The hub redirects from a repo's former name, or from another spelling, at the cost of a call each time."""
        for step in (*response.history[1:], response if response.history else response.next):
            if step is not None and (moved := _REPO_IN_A_PATH.match((step.url or "").removeprefix(self._endpoint))):
                self._repo = moved["listed"] or moved["read"]

    def _file_url(self, name: str) -> str:
        return f"{self._endpoint}/{self._repo}/resolve/{self._commit}/{quote(self._prefix + name)}"

    def _is_the_hubs(self, url: str) -> bool:
        return urlsplit(url)[:2] == urlsplit(self._endpoint)[:2]

    @contextmanager
    def _get(
        self, url: str, name: str | None = None, span: str | None = None, *, follow: bool = True
    ) -> Iterator[requests.Response]:
        headers: dict[str, str | None] = {"Range": span and f"bytes={span}"}
        if not self._is_the_hubs(url):
            headers["Authorization"] = None
        try:
            with self._session.get(
                url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS, allow_redirects=follow
            ) as response:
                self._note_new_name(response)
                if not response.ok and response.status_code != 416:
                    raise self._rejection(response, name)
                if name:
                    self._hashes[name] = _stated_sha256(response) or self._hashes.get(name)
                if name and span:
                    self._ranged[name] = response.status_code == 206
                yield response
        except requests.RequestException as error:
            # The library's own text may hold a signed URL, so it is neither quoted nor chained.
            raise OutageError(
                f"Could not read {name or 'the file list'} of {self._ref.repo} from {self._host}: "
                f"{_fault(error)}. Check the network.",
                Service.HUB,
            ) from None

    def _rejection(self, response: requests.Response, name: str | None) -> GuanacoError:
        repo, revision, status = self._ref.repo, self._ref.revision, response.status_code
        code = response.headers.get("X-Error-Code")
        from_file_server = urlsplit(response.url).netloc != urlsplit(self._endpoint).netloc
        if status not in (400, 401, 402, 403, 404, 410, 451) or (name and from_file_server and status != 402):
            pause = asked_pause(response.headers)
            asked = f", and asks for a pause of {pause:.0f} s" if pause else ""
            kind = _AddressRefusedError if from_file_server and status < 500 and status != 429 else OutageError
            message = f"{self._host} answered HTTP {status} for {repo}{asked}."
            return kind(message, Service.HUB, pause, rate_limited=status == 429)
        if status == 402:
            words = redact(_words_of(response), self._token)[:300].rstrip(".") or "Payment Required"
            return SourceGoneError(
                f"{self._host} refuses {repo} (HTTP 402): {words}. Check the plan and billing of the repo's owner."
            )
        token = "check that hf_token may read it" if self._token else "give an hf_token that may read it"
        if code == "GatedRepo":
            return SourceGoneError(f"{repo} is gated. Accept its terms on the model's page, and {token}.")
        if code == "RevisionNotFound" or (status == 404 and revision and not code and not name):
            return SourceGoneError(
                f"{repo} has no revision {revision or 'main'!r}. Name a branch, tag or commit that it has."
            )
        if name and status == 404:
            return SourceGoneError(f"{repo} lists {name}, but {self._host} does not have it. Upload it again.")
        return SourceGoneError(
            f"{repo} was not found on {self._host}, or is private (HTTP {status}). "
            f"Check the spelling; if it is private, {token}."
        )


def _stated_sha256(response: requests.Response) -> str | None:
    """The hub names a large file's hash when it redirects to the server that holds the file."""
    tags = (step.headers.get("X-Linked-ETag", "").strip('"') for step in (*response.history, response))
    return next((tag for tag in tags if re.fullmatch(r"[0-9a-f]{64}", tag)), None)


def _words_of(response: requests.Response) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(response.headers.get("X-Error-Message") or response.json()["error"])
    return ""


def _fault(error: requests.RequestException) -> str:
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return f"no answer for {TIMEOUT_SECONDS:g} s"
    if isinstance(error, requests.exceptions.SSLError):
        return "the TLS connection failed"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke"
    return "the connection failed"
