"""A developer's commands, on the server at GUANACO_URL."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import quote

import requests
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from guanaco_assets.cli.platform.interface import Action, AliasView, Progress, Queued
from guanaco_assets.cli.printing.output import say
from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.submission.alias_requests import AliasRequest
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.record import LogLine, Ranked, RankedByJudge, Record
from guanaco_assets.submission.spec import SubmissionRequest
from guanaco_assets.submission.status import Status

_TIMEOUTS = (10, 600)  # To connect, and for an answer: the server waits on the hub and on models.
_RECORDS_A_REQUEST = 1000


class Checked(NamedTuple):
    body: dict[str, Any]
    warnings: list[str]


class RemotePlatform:
    def __init__(self, url: str, key: str | None) -> None:
        self._url = url
        self._has_key = bool(key)
        self._version_checked = False
        self._session = requests.Session()
        self._session.auth = lambda request: request  # Or a login from ~/.netrc would replace the key.
        if key:
            self._session.headers["Authorization"] = f"Bearer {key}"

    def check(self, request: SubmissionRequest) -> Checked:
        """Only a token that the submission names is sent, never the login of the person at the keyboard."""
        for place in request.places.values():
            raise RefusedError(
                f"{place.private_place} is {place.kind}, which only the operator may name, on the server and with "
                "GUANACO_URL unset. Upload it to the hub, and submit its repo."
            )
        body = {**request.spec.model_dump(mode="json", exclude_unset=True), "hf_token": request.spec.token}
        return Checked(body, [*request.warnings, *self._call("POST", "/models/check", json=body)["warnings"]])

    def queue(self, checked: Sequence[Checked], *, evaluate_only: bool) -> Queued:
        ids: list[str] = []
        for one in checked:
            try:
                receipt = self._call("POST", "/models/submit", json=one.body, params={"evaluate_only": evaluate_only})
            except GuanacoError as error:
                raise GuanacoError(f"{error} Already queued: {', '.join(ids)}.") if ids else error from None
            ids.append(receipt["submission_id"])
        _pass_on_notice(receipt)
        return Queued(ids, [warning for one in checked for warning in one.warnings])

    def resubmit(self, submission_id: str, *, evaluate_only: bool, profile: str | None) -> Queued:
        path = f"{_model(submission_id)}/resubmit"
        receipt = self._call(
            "POST", path, json={"quantization": profile} if profile else {}, params={"evaluate_only": evaluate_only}
        )
        _pass_on_notice(receipt)
        return Queued([receipt["submission_id"]], receipt["warnings"])

    def steer(self, submission_id: str, action: Action, *, force: bool = False) -> None:
        _pass_on_notice(self._call("POST", f"{_model(submission_id)}/{action}", params={"force": force}))

    def newest(self, limit: int | None, statuses: Sequence[Status]) -> tuple[list[Record], int]:
        found: dict[str, Record] = {}  # By id, since a new submission shifts the pages.
        offset = 0
        while True:
            wanted = min(limit - offset, _RECORDS_A_REQUEST) if limit else _RECORDS_A_REQUEST
            page = self._get("/records", limit=wanted, offset=offset, status=list(statuses))
            found.update((record.submission_id, record) for record in map(Record.model_validate, page["records"]))
            offset += wanted
            if offset >= min(limit or page["total"], page["total"]):
                return list(found.values()), page["total"]

    def record(self, submission_id: str) -> Record:
        return Record.model_validate(self._get(_model(submission_id)))

    def progress(self, submission_id: str, after: int = 0) -> Progress:
        record = self._get(_model(submission_id))
        lines = list(map(LogLine.model_validate, record["logs"][after:]))
        return Progress(Status(record["status"]), record["stage"], lines, len(record["logs"]))

    def require_endpoint(self, submission_id: str) -> None:
        if any(one["id"] == submission_id for one in self._get("/v1/models")["data"]):
            return
        record = self.record(submission_id)
        if not record.takes_chats:
            raise RefusedError(
                f"{submission_id} is {record.status}, and has no endpoint to talk to. "
                f"`guanaco show {submission_id}` says why."
            )

    def reply(self, submission_id: str, conversation: Conversation) -> str:
        return str(self._call("POST", f"{_model(submission_id)}/chat", json=conversation.model_dump())["model_output"])

    def standings(self) -> list[Ranked]:
        return list(map(Ranked.model_validate, self._get("/standings")))

    def judged_standings(self) -> list[RankedByJudge]:
        return list(map(RankedByJudge.model_validate, self._get("/judged_standings")))

    def aliases(self) -> list[AliasView]:
        return list(self._get("/aliases"))

    def alias(self, name: str) -> AliasView:
        return dict(self._get(_alias(name)))

    def change_alias(self, name: str, request: AliasRequest) -> AliasView:
        return dict(self._call("POST", f"{_alias(name)}/{request.action}", json=request.model_dump()))

    @retry(
        retry=retry_if_exception_type(TransientError),
        stop=stop_after_attempt(4),
        wait=wait_exponential(multiplier=0.5),
        reraise=True,
    )
    def _get(self, path: str, **params: Any) -> Any:
        return self._call("GET", path, params=params)

    def _call(self, method: str, path: str, **options: Any) -> Any:
        if method != "GET" and not self._version_checked:
            self._get("/v1/models")  # Any key may read it. A server of another version must be asked to do nothing.
        try:
            response = self._session.request(
                method, self._url + path, timeout=_TIMEOUTS, allow_redirects=False, **options
            )
        except requests.exceptions.SSLError:
            raise RefusedError(
                f"No secure connection to {self._url} could be made. Check GUANACO_URL, or name your own "
                "authority's certificate in REQUESTS_CA_BUNDLE."
            ) from None
        except requests.RequestException:
            raise TransientError(
                f"No answer came from {self._url}. Check GUANACO_URL, and that the server is up."
            ) from None
        kind = TransientError if response.status_code >= 500 else RefusedError
        try:
            answer = response.json()
            if response.status_code == 200:
                self._require_same_version(response.headers.get("Guanaco-Version"))
                return answer
            detail = str(answer["error"]["message"] if path.startswith("/v1/") else answer["detail"])
        except (ValueError, LookupError, TypeError):
            raise kind(
                f"{self._url} answered {response.status_code}, and not as Guanaco does. Check GUANACO_URL."
            ) from None
        if response.status_code == 401:
            detail = (
                f"{detail} Check GUANACO_KEY." if self._has_key else f"Set GUANACO_KEY to your key for {self._url}."
            )
        raise kind(detail)

    def _require_same_version(self, theirs: str | None) -> None:
        """Releases that differ only in their last number have the same API."""
        ours = version("guanaco-assets")
        if (theirs or "").split(".")[:2] != ours.split(".")[:2]:
            runs = f"runs Guanaco {theirs}" if theirs else "runs Guanaco 0.1, or is not Guanaco"
            raise RefusedError(
                f"The server at {self._url} {runs}, and this command is from {ours}. "
                "Install the same version on both, or check GUANACO_URL."
            )
        self._version_checked = True


def _model(submission_id: str) -> str:
    return _under("/models", submission_id, "That is no submission's id. `guanaco list` shows them.")


def _alias(name: str) -> str:
    return _under("/aliases", name, "That is no alias's name. `guanaco alias list` shows them.")


def _under(route: str, name: str, refusal: str) -> str:
    if "/" in name or not name.strip("."):  # It would name another route.
        raise RefusedError(refusal)
    return f"{route}/{quote(name, safe='', errors='replace')}"


def _pass_on_notice(receipt: dict[str, Any]) -> None:
    if receipt["notice"]:
        say(receipt["notice"], "yellow")
