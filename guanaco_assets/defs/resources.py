"""The resources: `guanaco`, which a team configures, and the installation and lease holder that follow from it."""

import json
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field, field_validator

from guanaco_assets.defs.names import ACTOR_TAG, SETTINGS_TAG
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets.lifecycle.evaluations.loan import Endpoint, lend_endpoint
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.names import id_meant
from guanaco_assets.lifecycle.setups import chosen_setup
from guanaco_assets.settings import Settings, load_settings

if TYPE_CHECKING:
    import pandas as pd  # Slow to import, so each method imports the tables itself.


_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)
_kept: list[Installation] = []
_keeping = threading.Lock()
_CARRIED = ("hardware", "latency_target")
_SETUPS = "setups"
_RESTART = "Restart Dagster's code location, so that its sensors read the settings anew."


class GuanacoResource(dg.ConfigurableResource["GuanacoResource"]):
    """Guanaco's models and results. It reads the same settings as the `guanaco` command, and needs no Dagster run."""

    home: str | None = Field(
        default=None, description="The installation's home folder. Unset: GUANACO_HOME, or ~/.guanaco."
    )

    @field_validator("home", mode="before")
    @classmethod
    def _path_as_text(cls, home: object) -> object:
        return str(home) if isinstance(home, Path) else home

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
            return latencies_table(registry, installation.settings)

    def replies(self, submission_id: str) -> "pd.DataFrame":
        """A row for each of a model's stored replies. It is empty until `sample_replies` has been made."""
        from guanaco_assets.lifecycle.views.tables import latest_replies_table

        with self._installation() as installation, installation.registry.read() as registry:
            name = registry.submissions.get(id_meant(registry, submission_id)).id
            return latest_replies_table(registry, installation.settings, name)

    @contextmanager
    def _installation(self) -> Iterator[Installation]:
        installation = Installation(load_settings(home_of(self)))
        with closing(installation.registry):
            yield installation


def home_of(guanaco: GuanacoResource) -> str | None:
    """Dagster reads a `dg.EnvVar` only for a run or a tick, and a notebook or a command has neither."""
    if not isinstance(guanaco.home, dg.EnvVar):
        return guanaco.home
    if (home := guanaco.home.get_value()) is None:
        raise RefusedError(f"Guanaco's home comes from {guanaco.home.env_var_name}, which is not set. Set it.")
    return home


@dg.resource(required_resource_keys={"guanaco"}, description="The registry, weights and serving backend, for sensors.")
def installation(context: dg.InitResourceContext) -> Installation:
    """Kept from tick to tick while the settings stay the same, with its connections and its compiled queries."""
    settings = load_settings(context.resources.guanaco.home)
    with _keeping:
        if _kept and _kept[0].settings != settings:
            _kept.pop().registry.close()
        if not _kept:
            # Its own S3 client gives up within seconds, as a tick must; dagster-aws has no setting for that.
            _kept.append(Installation(settings))
        return _kept[0]


@dg.resource(required_resource_keys={"guanaco"}, description="The run's lease. Its unfinished work ends with it.")
def holder(context: dg.InitResourceContext) -> Iterator[Holder]:
    run, instance = context.run, context.instance
    assert run
    assert instance
    settings = as_its_sensor_meant(load_settings(context.resources.guanaco.home), run.tags)
    parts = Installation(settings, partial(_s3_client, settings))
    with closing(parts.registry):
        run_holder = Holder(parts, run.tags.get(ACTOR_TAG, f"dagster run {run.run_id[:8]}"), run_id=run.run_id)
        try:
            yield run_holder
        finally:
            cancelled = False
            try:
                latest = instance.get_run_by_id(run.run_id)
                cancelled = latest is not None and latest.status in _CANCELLED
            finally:
                how = "cancelled by an interrupt" if ACTOR_TAG in run.tags else "cancelled in Dagster"
                run_holder.close(how if cancelled else "its run ended", cancelled=cancelled)


def _s3_client(settings: Settings) -> Any:
    from dagster_aws.s3 import S3Resource  # Slow to import, and not needed with a weights folder.

    from guanaco_assets.weights.store.s3_client import setup_faults

    with setup_faults():
        return S3Resource(endpoint_url=settings.s3_endpoint_url, max_attempts=2).get_client()


def settings_tag(settings: Settings, kinds: Collection[str] = ()) -> dict[str, str]:
    """The rest of each kind's setup goes with a key or a file, which no tag may hold, so it is only compared."""
    setups = {kind: _digest(settings, kind) for kind in kinds}
    return {SETTINGS_TAG: json.dumps({**{name: getattr(settings, name) for name in _CARRIED}, _SETUPS: setups})}


def _digest(settings: Settings, kind: str) -> str:
    return sha256(repr(chosen_setup(settings, kind)).encode()).hexdigest()[:7]


def as_its_sensor_meant(settings: Settings, tags: Mapping[str, str]) -> Settings:
    """On a cluster a run reads the ConfigMap as it is now, and the sensors as it was when their Pod started.

    A result that was filed under other settings than theirs would stay due, and be measured for ever.
    """
    if SETTINGS_TAG not in tags:
        return settings
    meant = json.loads(tags[SETTINGS_TAG])
    if settings.backend.has_profiles and meant["hardware"] not in settings.profiles:
        raise RefusedError(f"This run is for the hardware profile {meant['hardware']}, which is gone. {_RESTART}")
    settings = settings.model_copy(update={name: meant[name] for name in _CARRIED})
    if any(_digest(settings, kind) != digest for kind, digest in meant.get(_SETUPS, {}).items()):
        raise RefusedError(f"This run is for another judge or other conversations than its settings name. {_RESTART}")
    return settings
