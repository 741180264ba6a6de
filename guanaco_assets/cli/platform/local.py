"""Commands on this machine's registry."""

import getpass
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from pydantic import SecretStr

from guanaco_assets.cli.platform.follow import POLL_SECONDS, Follower
from guanaco_assets.cli.platform.interface import Action, AliasView, Progress, Queued
from guanaco_assets.cli.printing.output import progress, say
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.competition.judged_board import judged_rows, refit_judged
from guanaco_assets.lifecycle.competition.leaderboard import leaderboard_rows, refit
from guanaco_assets.lifecycle.competition.one_voter import one_voter_notice
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.names import id_meant, ids_meant
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.lifecycle.reconcile.stage import stage_of
from guanaco_assets.lifecycle.views.record import log_line, read_record, records
from guanaco_assets.redaction import printable
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.settings import load_settings
from guanaco_assets.settings.in_use import disagreements
from guanaco_assets.submission.alias_requests import AliasRequest
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.record import Ranked, RankedByJudge, Record
from guanaco_assets.submission.spec import SubmissionRequest
from guanaco_assets.submission.status import Status

if TYPE_CHECKING:
    from guanaco_assets.lifecycle.stages.intake import Intake


class LocalPlatform:
    """A method imports what only it needs, since `guanaco show` should not wait for intake or an HTTP client."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._registry = installation.registry

    def check(self, request: SubmissionRequest) -> "Intake":
        from guanaco_assets.lifecycle.stages.intake import check_request

        return check_request(with_own_token(request), self._installation.settings)

    def queue(self, checked: Sequence["Intake"], *, evaluate_only: bool) -> Queued:
        from guanaco_assets.lifecycle.stages.submit import submit

        with self._registry.write() as registry:
            ids = [submit(registry, intake, local_user(), evaluate_only=evaluate_only).id for intake in checked]
        warn_if_no_daemon(self._installation)
        return Queued(ids, [warning for intake in checked for warning in intake.warnings])

    def resubmit(self, submission_id: str, *, evaluate_only: bool, profile: str | None) -> Queued:
        from guanaco_assets.lifecycle.stages.submit import note_copy, owner_of_copy, request_again, submit

        with self._registry.read() as registry:
            earlier = registry.submissions.get(id_meant(registry, submission_id))
        request = with_own_token(request_again(earlier, None, profile))
        if earlier.had_token and not request.spec.token and sys.stdin.isatty():
            question = "Its hub token was erased. Enter one, or nothing if the repo is public"
            token = typer.prompt(question, "", hide_input=True, show_default=False, err=True)
            request = request_again(earlier, token, profile)
        try:
            intake = self.check(request)
        except RefusedError as refusal:
            if earlier.had_token and not request.spec.token:
                raise RefusedError(f"{refusal} The token of {submission_id} was erased: set HF_TOKEN.") from None
            raise
        with self._registry.write() as registry:
            copy = submit(registry, intake, owner_of_copy(earlier, local_user()), evaluate_only=evaluate_only)
            note_copy(registry, copy, earlier, local_user())
        warn_if_no_daemon(self._installation)
        return Queued([copy.id], intake.warnings)

    def steer(self, submission_id: str, action: Action, *, force: bool = False) -> None:
        from guanaco_assets.lifecycle.leases import teardown

        installation, actor = self._installation, local_user().developer_uid
        [submission_id] = ids_meant(installation, submission_id)
        if action == "teardown":
            self._tear_down(submission_id, "torn down by command", force)
        elif action == "redeploy":
            teardown.redeploy(installation, submission_id, actor, _own_token())
            if self.progress(submission_id).status is Status.PENDING:
                warn_if_no_daemon(installation)
        elif (
            status := teardown.deactivate(installation, submission_id, actor, "deactivated by command", force=force)
        ) is Status.PENDING:
            self._tear_down(submission_id, "deactivated by command", force)
        elif status is Status.INACTIVE:
            warn_if_no_daemon(installation)

    def newest(self, limit: int | None, statuses: Sequence[Status]) -> tuple[list[Record], int]:
        with self._registry.read() as registry:
            listed = records(self._installation, registry, registry.submissions.newest(limit, statuses))
            counts = registry.submissions.counts()
        return listed, sum(counts[one] for one in set(statuses or Status))

    def record(self, submission_id: str) -> Record:
        return read_record(self._installation, *ids_meant(self._installation, submission_id))

    def progress(self, submission_id: str, after: int = 0) -> Progress:
        with self._registry.read() as registry:
            submission = registry.submissions.get(id_meant(registry, submission_id))
            entries = registry.logs.of(submission.id, after)
            stage = stage_of(self._installation, registry, submission, registry.leases.unreleased())
        return Progress(submission.status, stage, list(map(log_line, entries)), entries[-1].id if entries else after)

    def require_endpoint(self, submission_id: str) -> None:
        from guanaco_assets.lifecycle.aliases.routing import find_split
        from guanaco_assets.lifecycle.chat import find_endpoint

        if not find_split(self._installation, submission_id):
            find_endpoint(self._installation, *ids_meant(self._installation, submission_id))

    def reply(self, submission_id: str, conversation: Conversation) -> str:
        from guanaco_assets.lifecycle.aliases.routing import chat

        [name] = ids_meant(self._installation, submission_id, by_alias=False)
        return chat(self._installation, name, conversation).shown

    def judged_standings(self) -> list[RankedByJudge]:
        refit(self._installation)
        refit_judged(self._installation)
        with self._registry.read() as registry:
            return judged_rows(registry, self._installation.settings)

    def standings(self) -> list[Ranked]:
        refit(self._installation)
        with self._registry.read() as registry:
            rows = leaderboard_rows(registry)
            if notice := one_voter_notice(registry, self._installation.settings):
                say(notice, "yellow")
        anchor = self._installation.settings.anchor_model
        if rows and anchor and anchor.lower() not in {row.name.lower() for row in rows}:
            say(f"The anchor, {anchor}, has no battles, so the mean is 1000. Check GUANACO_ANCHOR_MODEL.", "yellow")
        return rows

    def aliases(self) -> list[AliasView]:
        from guanaco_assets.lifecycle.aliases.view import read_aliases

        return read_aliases(self._installation)

    def alias(self, name: str) -> AliasView:
        from guanaco_assets.lifecycle.aliases.view import read_alias

        return read_alias(self._installation, name)

    def change_alias(self, name: str, request: AliasRequest) -> AliasView:
        from guanaco_assets.lifecycle.aliases.changes import change_alias

        return change_alias(self._installation, name, request, local_user().developer_uid)

    def _tear_down(self, submission_id: str, reason: str, force: bool) -> None:
        from guanaco_assets.defs.launching.foreground import Foreground
        from guanaco_assets.lifecycle.leases.teardown import require_replaceable

        with self._registry.read() as registry:
            seen = registry.submissions.get(submission_id)
            if not force:  # The run would refuse too, but as a failed teardown, with an alert.
                require_replaceable(registry, seen)
        Foreground(self._installation, local_user().developer_uid).tear_down(submission_id, reason, force=force)
        with self._registry.read() as registry:
            now = registry.submissions.get(submission_id)
        if now.status not in (Status.TORNDOWN, Status.FAILED):
            redeployed = now.generation > seen.generation
            cause = "it was redeployed meanwhile" if redeployed else "another run is at work on it"
            raise RefusedError(f"{submission_id} is still {now.status}: {cause}. Run `guanaco reap`, then try again.")


def warn_if_no_daemon(installation: Installation) -> None:
    with installation.registry.read() as registry:
        if not daemon_is_running(registry):
            say("No daemon is running, so nothing happens until you start one with `guanaco up`.", "yellow")


def open_installation(conversations: Path | None = None) -> Installation:
    if conversations:  # Each run of this process reads the settings anew.
        os.environ["GUANACO_CONVERSATIONS_FILE"] = str(conversations)
    settings = load_settings()
    if settings.url:
        print("This command works on this machine's registry, not on the server at GUANACO_URL.", file=sys.stderr)
    for line in disagreements(settings):
        print(printable(line), file=sys.stderr)
    return Installation(settings)


def local_user() -> Submitter:
    """Whoever can run commands on the registry is an admin of it."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        name = f"uid-{os.getuid()}"
    return Submitter(name, is_admin=True)


def with_own_token(request: SubmissionRequest) -> SubmissionRequest:
    """A request that names no token gets that of the person at the keyboard. Intake drops it if no repo needs it."""
    if request.spec.token or not request.may_need_token or not (token := _own_token()):
        return request
    return request.model_copy(update={"spec": request.spec.model_copy(update={"hf_token": SecretStr(token)})})


def _own_token() -> str | None:
    """HF_TOKEN, or the user's login."""
    from huggingface_hub import get_token

    return get_token()


@contextmanager
def following(installation: Installation, *submission_ids: str, only_news: bool = False) -> Iterator[None]:
    platform, done = LocalPlatform(installation), threading.Event()
    followers = [
        Follower(platform, one, named=len(submission_ids) > 1, after=platform.progress(one).cursor * only_news)
        for one in submission_ids
    ]

    def follow(report: Callable[[str], None]) -> None:
        finished = False
        while not finished:
            finished = done.wait(POLL_SECONDS)
            with suppress(TransientError, OSError):  # Showing progress must not fail the work.
                for follower in followers:
                    follower.catch_up(report)

    with progress("starting") as report:
        thread = threading.Thread(target=follow, args=[report], daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
