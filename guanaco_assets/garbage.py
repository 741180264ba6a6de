"""Tunes Python's garbage collector in Guanaco's own processes. Importing the library changes nothing."""

import gc


def collect_less_often() -> None:
    """By default it runs every 700 new objects, which takes a sixth of a short process's time, mostly in imports."""
    gc.set_threshold(50_000)
