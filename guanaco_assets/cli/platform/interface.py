"""The interface that a developer's commands use, the same for this machine's registry and for a server."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from guanaco_assets.submission.alias_requests import AliasRequest
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.record import LogLine, Ranked, RankedByJudge, Record
from guanaco_assets.submission.spec import SubmissionRequest
from guanaco_assets.submission.status import Status

AliasView = dict[str, Any]
Action = Literal["deactivate", "teardown", "redeploy"]
Checked = TypeVar("Checked")


class Progress(NamedTuple):
    status: Status
    stage: str | None
    lines: list[LogLine]
    cursor: int  # As `after`, it gives the lines that follow these.


class Queued(NamedTuple):
    ids: list[str]
    warnings: list[str]


class Platform(Protocol[Checked]):
    def check(self, request: SubmissionRequest) -> Checked: ...

    def queue(self, checked: Sequence[Checked], *, evaluate_only: bool) -> Queued:
        """Says so if no daemon is running."""

    def resubmit(self, submission_id: str, *, evaluate_only: bool, profile: str | None) -> Queued: ...

    def steer(self, submission_id: str, action: Action, *, force: bool = False) -> None: ...

    def newest(self, limit: int | None, statuses: Sequence[Status]) -> tuple[list[Record], int]:
        """The records, and how many there are in all."""

    def record(self, submission_id: str) -> Record: ...

    def progress(self, submission_id: str, after: int = 0) -> Progress: ...

    def require_endpoint(self, submission_id: str) -> None: ...

    def reply(self, submission_id: str, conversation: Conversation) -> str: ...

    def standings(self) -> list[Ranked]: ...

    def judged_standings(self) -> list[RankedByJudge]: ...

    def aliases(self) -> list[AliasView]: ...

    def alias(self, name: str) -> AliasView: ...

    def change_alias(self, name: str, request: AliasRequest) -> AliasView: ...
