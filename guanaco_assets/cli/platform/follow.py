"""Shows a submission's log and stage while something else does the work."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from guanaco_assets.cli.platform.interface import Platform, Progress
from guanaco_assets.cli.printing.output import STYLES, err, progress, say
from guanaco_assets.submission.status import Status

POLL_SECONDS = 0.5
_PIPED_STAGE_SECONDS = 15


class Follower:
    def __init__(self, platform: Platform[Any], submission_id: str, *, named: bool = False, after: int = 0) -> None:
        self._platform = platform
        self._id = submission_id
        self._prefix = f"{submission_id}: " if named else ""
        self._cursor = after
        self._last_stage: str | None = None
        self._started = self._spoke = time.monotonic()

    def catch_up(self, report: Callable[[str], None]) -> Progress:
        _, stage, lines, self._cursor = now = self._platform.progress(self._id, self._cursor)
        for line in lines:
            self._say(line.entry, STYLES.get(line.level.lower()))
        if stage and err.is_terminal:
            report(f"… {self._prefix}{stage}")
        elif stage and stage != self._last_stage and time.monotonic() - self._spoke > _PIPED_STAGE_SECONDS:
            self._say(stage, None)
            self._last_stage = stage
        return now

    def _say(self, text: str, style: str | None) -> None:
        self._spoke = time.monotonic()
        minutes, seconds = divmod(round(self._spoke - self._started), 60)
        say(f"{minutes:2}:{seconds:02}  {self._prefix}{text}", style)


def follow_until_decided(
    platform: Platform[Any], submission_ids: Sequence[str], after: int = 0, *, and_measured: bool = False
) -> None:
    def goes_on(now: Progress) -> bool:
        return now.status is Status.PENDING or (and_measured and now.status is Status.DEPLOYED and bool(now.stage))

    waiting = [Follower(platform, one, named=len(submission_ids) > 1, after=after) for one in submission_ids]
    with progress("queued") as report:
        while waiting := [follower for follower in waiting if goes_on(follower.catch_up(report))]:
            time.sleep(POLL_SECONDS)
