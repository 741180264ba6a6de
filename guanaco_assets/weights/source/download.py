"""Downloads the files of a model that conversion needs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.disk import require_space, size_text
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.source.files import LocalSource, subfolder_of
from guanaco_assets.weights.source.hub import Hub
from guanaco_assets.weights.values import ModelFacts, ModelRef


def download(
    ref: ModelRef,
    facts: ModelFacts,
    folder: Path,
    token: str | None,
    later_needs: Sequence[tuple[Path, int]],
    report: Report,
) -> LocalSource:
    """Downloads what is in neither `folder` nor the user's cache, if that leaves room for `later_needs`."""
    with closing(Hub(ref, token)) as hub:
        paths, missing = {}, {}
        for name, size in facts.source_files.items():
            paths[name] = hub.cached(facts.commit, name, size) or folder / name
            if _size(paths[name]) != size:
                missing[name] = size
        total = sum(missing.values())
        begun = sum(_size(folder / f"{name}.partial") or 0 for name in missing)
        require_space([(folder, total - begun), *later_needs])
        if not missing:
            report(f"The files of {ref.repo} are on this machine already.")
            return LocalSource(ref.repo, paths)

        report(f"Downloading {size_text(total)} of {ref.repo} at {facts.commit[:7]}.")
        folder.mkdir(parents=True, exist_ok=True)
        progress = Progress(f"Downloading {size_text(total)}", total, report)
        done = 0
        for name, size in missing.items():
            hub.download(facts.commit, name, size, paths[name], _counting_from(done, progress))
            done += size
    return LocalSource(ref.repo, paths)


@contextmanager
def unchanged_folder(folder: Path, ref: ModelRef, facts: ModelFacts) -> Iterator[LocalSource]:
    """The folder's files, if they are those that intake saw and stay so to the end of the block."""
    source = LocalSource.in_folder(folder, subfolder_of(ref))
    changed = RefusedError(f"{source.label} has changed since it was checked. Submit it again.")
    if not facts.source_files.keys() <= source.names:
        raise changed
    source = LocalSource(source.label, {name: source.paths[name] for name in facts.source_files})

    def stamps() -> list[tuple[int, int, int]]:
        return [(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, source.paths.values())]

    before = stamps()
    if source.content_hash(source.names) != facts.commit:
        raise changed
    yield source
    if stamps() != before:
        raise changed


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _counting_from(start: int, progress: Progress) -> Callable[[int], None]:
    return lambda position: progress.reach(start + position)
