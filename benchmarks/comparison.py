"""Reads a comparison of two models that have 100,000 stored replies each, and serves its pages.

Run: python -m benchmarks.comparison
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from guanaco_assets.lifecycle.views.comparison.gather import read_comparison
from guanaco_assets_tests.lifecycle.answered import answer, write_sums
from guanaco_assets_tests.web.front_door import FrontDoor

CASES, REPEATS = 100_000, 5


def cpu_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return statistics.median(once() for _ in range(REPEATS))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        file = write_sums(Path(name), CASES)
        with FrontDoor(Path(name), conversations_file=file) as door:
            installation = door.site.installation
            for model, every in (("a", 3), ("b", 4)):
                answer(installation, model, range(0, CASES, every), says="Let me think about it. " * 20)
            print(f"comparison: {cpu_seconds(partial(read_comparison, installation, ['a', 'b'])):.2f} CPU s")
            browser = door.browser("owner")
            for path in ("/compare?a=a&b=b", "/submissions/a"):
                seconds, size = cpu_seconds(partial(browser.get, path)), len(browser.get(path).content)
                print(f"{path}: {seconds:.2f} CPU s, {size:,} bytes")


if __name__ == "__main__":
    main()
