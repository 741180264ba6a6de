"""Puts Guanaco's assets, jobs and sensors together with a team's evaluations."""

from collections.abc import Callable, Iterable
from typing import Any

import dagster as dg

from guanaco_assets.defs import arena, assets, jobs, resources, sensors
from guanaco_assets.defs.evaluations import evaluation_assets, evaluation_jobs
from guanaco_assets.defs.names import BUILT_IN, OWN_ASSETS, OWN_JOBS
from guanaco_assets.defs.resources import GuanacoResource
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations.own import evaluation_of
from guanaco_assets.settings.loading import refuse_unknown_variables


def build_definitions(
    *,
    guanaco: GuanacoResource | None = None,
    evaluations: Iterable[Callable[..., Any]] = (),
    executor: dg.ExecutorDefinition | None = dg.in_process_executor,
) -> dg.Definitions:
    """Guanaco's whole graph, to use as it is or to join to your own with `dagster.Definitions.merge`.

    Args:
        guanaco: Names the home for every asset, job, check and sensor. It becomes the resource `guanaco`.
        evaluations: Functions decorated with `@evaluation`. Each becomes an asset that is made for every new model.
        executor: The executor of the code location. Pass None to leave that choice to your own definitions; Guanaco's
            jobs run in one process either way. The assets of a run share an endpoint only within one process.
    """
    refuse_unknown_variables()
    guanaco = guanaco or GuanacoResource()
    if not isinstance(guanaco, GuanacoResource):
        raise RefusedError(f"`guanaco` is a {type(guanaco).__name__}. Pass guanaco=GuanacoResource(home=...).")
    own = [evaluation_of(function) for function in evaluations]
    names = [one.name for one in own]
    for name in names:
        if name in OWN_ASSETS | OWN_JOBS or names.count(name) > 1:
            raise RefusedError(f"There is already an asset or a job named {name}. Rename the evaluation.")
    everything = [*BUILT_IN, *own]
    evaluating = evaluation_jobs(everything)
    return dg.Definitions(
        assets=[*assets.ALL, *evaluation_assets(everything), *arena.ASSETS],
        jobs=[*jobs.ALL, *evaluating, *arena.JOBS],
        sensors=[*sensors.lifecycle_sensors(everything, evaluating), *arena.SENSORS],
        resources={
            "guanaco": guanaco,
            "installation": resources.installation,
            "holder": resources.holder,
            "guanaco_io_manager": dg.mem_io_manager,
        },
        executor=executor,
    )
