"""Remembers the file that `--conversations` gave a model, so that later commands and the pages find its results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from guanaco_assets.cli.platform.local import open_installation
from guanaco_assets.cli.printing.output import say
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.names import id_meant
from guanaco_assets.lifecycle.setups import conversations_now, settings_for


@contextmanager
def giving_conversations(installation: Installation, submission_ids: Sequence[str]) -> Iterator[None]:
    """A model that then gives no replies to them gets back the file that it had."""
    with installation.registry.write() as registry:
        before = {one.id: one.conversations_file for one in registry.submissions.among(submission_ids)}
        registry.submissions.give_conversations(submission_ids, str(installation.settings.conversations_file))
        version = conversations_now(registry, installation.settings) or ""
    try:
        yield
    finally:
        with installation.registry.write() as registry:
            for model, file in before.items():
                if file and not registry.measurements.sample(model, version):
                    registry.submissions.give_conversations([model], file)


def on_their_file(installation: Installation, names: Sequence[str], kind: str | None = None) -> Installation:
    """Another installation, if these models' results are on a file that they were given before."""
    settings = installation.settings
    with installation.registry.read() as registry:
        models = registry.submissions.among([id_meant(registry, given) for given in names])
        file = settings_for(registry, settings, models, kind).conversations_file
        each = {settings_for(registry, settings, [one]).conversations_file for one in models} - {None}
    if each and not file:  # The built-in set would be asked, which nobody meant.
        files = " or ".join(sorted(map(str, each)))
        raise RefusedError(
            f"These models have not answered the same conversations: some were given {files}. "
            "Name one file in --conversations or GUANACO_CONVERSATIONS_FILE."
        )
    if file == settings.conversations_file:
        return installation
    say(f"This is on {file}, which --conversations named before.")
    installation.registry.close()
    return open_installation(file)
