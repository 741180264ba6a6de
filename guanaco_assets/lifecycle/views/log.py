"""A submission's log, in the form that commands and the API give it."""

from guanaco_assets.lifecycle.timestamps import timestamp
from guanaco_assets.registry.logs import LogEntry


def log_line(entry: LogEntry) -> dict[str, str]:
    return {"timestamp": timestamp(entry.at), "level": entry.level, "entry": entry.entry}
