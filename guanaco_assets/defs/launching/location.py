"""The code location that `guanaco up` serves: Guanaco's definitions, or those that GUANACO_DEFINITIONS names."""

from guanaco_assets.defs.launching.loading import load_definitions
from guanaco_assets.settings import load_settings

defs = load_definitions(load_settings())
