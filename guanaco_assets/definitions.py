"""The Dagster code location, with Guanaco's own assets alone."""

from guanaco_assets.defs.build import build_definitions

defs = build_definitions()
