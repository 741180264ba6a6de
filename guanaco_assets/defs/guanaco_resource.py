"""What a team's assets and notebooks use to reach Guanaco's models and results."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import dagster as dg
from pydantic import Field

from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets.lifecycle.evaluations.loan import Endpoint, lend_endpoint
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.names import id_meant
from guanaco_assets.settings import load_settings

if TYPE_CHECKING:
    import pandas as pd  # Slow to import, so each method imports the tables itself.


class GuanacoResource(dg.ConfigurableResource["GuanacoResource"]):
    """Guanaco's models and results. It reads the same settings as the `guanaco` command, and needs no Dagster run."""

    home: str | None = Field(
        default=None, description="The installation's home folder. Unset: GUANACO_HOME, or ~/.guanaco."
    )

    @contextmanager
    def endpoint(self, submission_id: str) -> Iterator[Endpoint]:
        """Lends a model's endpoint, which has `.url`, `.model` and `.reply(conversation)`.

        A retired model gets a temporary one, which waits for a place and is removed when the block ends.
        """
        with self._installation() as installation, lend_endpoint(installation, submission_id) as endpoint:
            yield endpoint

    def records(self) -> "pd.DataFrame":
        """A row for each submission, newest first: its record, with a column `evaluations.NAME.KEY` for each number."""
        from guanaco_assets.lifecycle.views.tables import records_table

        with self._installation() as installation:
            refit(installation)
            with installation.registry.read() as registry:
                return records_table(installation, registry)

    def leaderboard(self) -> "pd.DataFrame":
        """A row for each rated model, best first, as `guanaco leaderboard --json` gives them."""
        from guanaco_assets.lifecycle.views.tables import leaderboard_table

        with self._installation() as installation:
            refit(installation)
            with installation.registry.read() as registry:
                return leaderboard_table(registry)

    def battles(self, *, judged: bool = False) -> "pd.DataFrame":
        """A row for each vote that is not void, or for each judged battle, as `guanaco battles export` gives them."""
        from guanaco_assets.lifecycle.views.tables import battles_table

        with self._installation() as installation:
            return battles_table(installation, judged=judged)

    def latencies(self) -> "pd.DataFrame":
        """A row for each submission, hardware and batch size, from the latest latency table. Times are in seconds."""
        from guanaco_assets.lifecycle.views.tables import latencies_table

        with self._installation() as installation, installation.registry.read() as registry:
            return latencies_table(registry)

    def replies(self, submission_id: str) -> "pd.DataFrame":
        """A row for each of a model's stored replies. It is empty until `sample_replies` has been made."""
        from guanaco_assets.lifecycle.views.tables import replies_table

        with self._installation() as installation, installation.registry.read() as registry:
            return replies_table(registry, registry.submissions.get(id_meant(registry, submission_id)).id)

    @contextmanager
    def _installation(self) -> Iterator[Installation]:
        installation = Installation(load_settings(self.home))
        with closing(installation.registry):
            yield installation
