"""Reads a model on the Hugging Face hub.

This speaks to two of the hub's HTTP routes itself, because `huggingface_hub` has no ranged read of any
file, may wait without limit, borrows the operator's token and puts signed URLs in its errors.
"""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import requests

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.outages import OutageError, Service, asked_pause
from guanaco_assets.redaction import redact
from guanaco_assets.weights.source.files import MAX_METADATA_BYTES, SourceGoneError, subfolder_of
from guanaco_assets.weights.values import ModelRef, StoredFile

TIMEOUT_SECONDS = 30.0
DOWNLOAD_TRIES = 3
_CHUNK_BYTES = 1 << 18
_REPO = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


class _Session(requests.Session):
    """Sends the given token to the hub alone, and never a login from `~/.netrc`."""

    def __init__(self, token: str | None) -> None:
        super().__init__()
        self.headers.update({"User-Agent": "guanaco", "Accept-Encoding": "identity"})
        if token:
            self.headers["Authorization"] = f"Bearer {token}"
        self.auth = lambda request: request

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        if urlsplit(prepared_request.url or "")[:2] != urlsplit(response.url)[:2]:
            prepared_request.headers.pop("Authorization", None)


class Hub:
    """One repo, as the holder of one token sees it. No token means anonymous."""

    def __init__(self, ref: ModelRef, token: str | None) -> None:
        if not _REPO.fullmatch(ref.repo):
            raise RefusedError(f"{ref.repo!r} is not a model id. Write it like: org/name")
        if token and not re.fullmatch(r"[!-~]+", token):
            raise RefusedError("hf_token holds a space or a character that no token has. Copy it again.")
        self._ref = ref
        self._prefix = f"{subfolder}/" if (subfolder := subfolder_of(ref)) else ""
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._host = self._endpoint.rpartition("//")[2].rpartition("@")[2]
        self._token = token
        self._session = _Session(token)

    def close(self) -> None:
        self._session.close()

    def pin(self) -> "HubSource":
        """The files at the commit that the revision names now."""
        revision = quote(self._ref.revision or "main", safe="")
        with self._get(f"api/models/{self._ref.repo}/revision/{revision}") as response:
            try:
                listing = response.json()
                commit = listing["sha"]
                if not re.fullmatch(r"[0-9a-f]{40}", commit):
                    raise ValueError(commit)
                paths = [sibling["rfilename"] for sibling in listing["siblings"]]
                names = {path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)}
            except (ValueError, LookupError, TypeError, AttributeError):
                raise OutageError(
                    f"{self._host} did not answer as a model hub does. Check the network and HF_ENDPOINT.", Service.HUB
                ) from None
        return HubSource(self, f"{self._ref.repo}/{self._prefix}".rstrip("/"), commit, frozenset(names))

    def read(self, commit: str, name: str, start: int, length: int) -> tuple[bytes, int]:
        """Up to `length` bytes from `start`, and the size of the whole file."""
        with self._get(self._file_route(commit, name), name, f"{start}-{start + length - 1}") as response:
            if response.status_code == 416:  # nothing at `start`: the file is empty
                return b"", 0
            ranged = response.status_code == 206
            total = response.headers.get("Content-Range" if ranged else "Content-Length", "").split("/")[-1]
            skip = 0 if ranged else start
            # With no stated size, the only way to learn it is to read to the end.
            wanted = skip + length if total.isdecimal() else MAX_METADATA_BYTES + 1
            data = bytearray()
            for chunk in response.iter_content(_CHUNK_BYTES):
                data += chunk
                if len(data) >= wanted:
                    break
            return bytes(data[skip : skip + length]), int(total) if total.isdecimal() else len(data)

    def cached(self, commit: str, name: str, size: int) -> Path | None:
        """The file in the user's own Hugging Face cache, which is only ever read."""
        from huggingface_hub import try_to_load_from_cache

        with suppress(OSError, ValueError):
            found = try_to_load_from_cache(self._ref.repo, self._prefix + name, revision=commit)
            if isinstance(found, str) and Path(found).stat().st_size == size:
                return Path(found)
        return None

    def download(self, commit: str, name: str, size: int, target: Path, reach: Callable[[int], None]) -> None:
        """Downloads a file, going on from where an earlier try stopped. `target` appears only when it is whole.

        A try that gets further than any before it is not counted, so a large file survives a line that often breaks.
        """
        furthest = tries = 0

        def note(position: int) -> None:
            nonlocal furthest, tries
            if position > furthest:
                furthest, tries = position, 0
            reach(position)

        while True:
            try:
                return self._download_rest(commit, name, size, target, note)
            except TransientError as error:
                tries += 1
                if tries >= DOWNLOAD_TRIES or (isinstance(error, OutageError) and error.retry_after):
                    raise
            time.sleep(0.125 * 2**tries)

    def _download_rest(self, commit: str, name: str, size: int, target: Path, reach: Callable[[int], None]) -> None:
        partial = target.with_name(f"{target.name}.partial")
        partial.touch()
        # Asking for the last byte again keeps the range valid when all of it is here already.
        start = max(0, min(partial.stat().st_size, size - 1))
        # Writing in place, not appending, lets a paused worker and its successor share the file.
        with (
            partial.open("r+b") as file,
            self._get(self._file_route(commit, name), name, f"{start}-" if start else None) as response,
        ):
            file.seek(start if response.status_code == 206 else 0)
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                reach(file.tell())
        sha256 = _stated_sha256(response)
        if partial.stat().st_size != size or (sha256 and StoredFile.of(partial).sha256 != sha256):
            partial.unlink()
            raise TransientError(f"{name} of {self._ref.repo} arrived damaged. Check the network and retry.")
        partial.replace(target)

    def _file_route(self, commit: str, name: str) -> str:
        return f"{self._ref.repo}/resolve/{commit}/{quote(self._prefix + name)}"

    @contextmanager
    def _get(self, route: str, name: str | None = None, byte_range: str | None = None) -> Iterator[requests.Response]:
        headers = {"Range": f"bytes={byte_range}"} if byte_range else {}
        try:
            with self._session.get(
                f"{self._endpoint}/{route}", headers=headers, stream=True, timeout=TIMEOUT_SECONDS
            ) as response:
                if not response.ok and response.status_code != 416:
                    raise self._rejection(response, name)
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
            return OutageError(f"{self._host} answered HTTP {status} for {repo}{asked}.", Service.HUB, pause)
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


class HubSource:
    """A repo at one commit."""

    def __init__(self, hub: Hub, label: str, commit: str, names: frozenset[str]) -> None:
        self._hub = hub
        self.label = label
        self.commit = commit
        self.names = names

    def read(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        return self._hub.read(self.commit, name, start, length)

    def commit_of(self, names: Iterable[str]) -> str:
        return self.commit

    def cached(self, name: str, size: int) -> Path | None:
        return self._hub.cached(self.commit, name, size)

    def download(self, name: str, size: int, target: Path, reach: Callable[[int], None]) -> None:
        self._hub.download(self.commit, name, size, target, reach)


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
