"""Says whether a model that passed intake should fit the hardware that would serve it."""

from typing import NamedTuple

from guanaco_assets.errors import NoRoomError, RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.stages.endpoints import planned_order
from guanaco_assets.lifecycle.stages.intake import Intake
from guanaco_assets.lifecycle.stages.wanted_weights import weights_of
from guanaco_assets.registry.weights import MODEL, REWARD
from guanaco_assets.settings import Settings
from guanaco_assets.weights.disk import size_text

_NAME = "check"


class Fit(NamedTuple):
    fits: bool | None  # None if the hardware's memory is not known.
    sentence: str


def fit_of(settings: Settings, intake: Intake) -> Fit:
    """It plans the endpoint as a deployment would, and starts nothing."""
    installation, hardware = Installation(settings), settings.hardware
    weights = {one.role: one.estimate for one in weights_of(settings, intake.spec, intake.ref, intake.facts)}
    try:
        order = planned_order(
            installation,
            (_NAME, _NAME),
            intake.spec,
            intake.facts,
            weights[MODEL],
            _NAME,
            hardware,
            weights.get(REWARD),
        )
    except NoRoomError as error:
        return Fit(True, f"It should fit, but not beside what runs now. {error}")
    except RefusedError as error:
        return Fit(False, f"Its deployment would fail. {error}")
    if order.gpu_note:
        return Fit(True, f"It should fit. {order.gpu_note}")
    needs, profile = f"about {size_text(order.memory_bytes)} of memory", settings.profile_of(hardware)
    if order.local_gpus or (profile and profile.gpus):
        return Fit(None, "Whether it fits is not known: the GPU's size is not, or the engine's options place memory.")
    if (free := installation.serving.free_memory()) is None:
        return Fit(None, f"Its Pod will ask for {needs}, and room for the engine.")
    if order.memory_bytes <= free:
        return Fit(True, f"It should fit: it needs {needs}, and {free / 1e9:.1f} GB is free.")
    return Fit(
        False,
        f"It does not fit now: it needs {needs}, and {free / 1e9:.1f} GB is free. Free some, lower "
        "max_input_tokens or GUANACO_ENGINE_SLOTS, or submit it in fewer bits.",
    )
