"""Has a run work to the settings of the sensor that launched it.

On a cluster a run reads the ConfigMap as it is now, and the sensors as it was when their Pod started. A result that was
filed under other settings than theirs would stay due, and be measured for ever.
"""

import json
from collections.abc import Mapping

from guanaco_assets.defs.names import SETTINGS_TAG
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.judged_board import judge_setup
from guanaco_assets.settings import Settings

_CARRIED = ("hardware", "latency_target")
_JUDGE = "battle_judge"
_MEND = "Restart Dagster's code location, so that its sensors read the settings anew."


def settings_tag(settings: Settings, *, judging: bool = False) -> dict[str, str]:
    """A judge goes with its key, which no tag may hold, so it is only compared."""
    judge = {_JUDGE: judge_setup(settings)} if judging else {}
    return {SETTINGS_TAG: json.dumps({**{name: getattr(settings, name) for name in _CARRIED}, **judge})}


def as_its_sensor_meant(settings: Settings, tags: Mapping[str, str]) -> Settings:
    if SETTINGS_TAG not in tags:
        return settings
    meant = json.loads(tags[SETTINGS_TAG])
    if settings.on_cluster and meant["hardware"] not in settings.profiles:
        raise RefusedError(f"This run is for the hardware profile {meant['hardware']}, which is gone. {_MEND}")
    if _JUDGE in meant and meant[_JUDGE] != judge_setup(settings):
        raise RefusedError(f"This run is for another battle judge than its settings name. {_MEND}")
    return settings.model_copy(update={name: meant[name] for name in _CARRIED})
