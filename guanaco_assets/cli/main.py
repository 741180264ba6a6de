"""The entry point: the list of commands, and how errors and interrupts end one.

A command's module is imported only when it is called, so it may import what it needs at its top. Dagster takes
seconds to import, so a command imports `defs` only once it has work to launch.
"""

import inspect
import io
import sys
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_group

from guanaco_assets.cli.interrupts import treat_signals_as_interrupts
from guanaco_assets.errors import GuanacoError, describe
from guanaco_assets.process import collect_less_often, limit_exit_wait
from guanaco_assets.redaction import redact

# By task, each command's place in `commands/` and the first line of its help. Its docstring has any more.
TASKS = {
    "Try a model": {
        "run.run": "Take a model through the whole lifecycle, here and now.",
        "weights.check": "Check a model and show a formatted prompt, downloading no weights.",
        "submitting.submit": "Queue models for the sensors. If one is refused, none is queued.",
        "submitting.resubmit": "Submit the same repo and settings again, under a new id.",
    },
    "See how it did": {
        "models.list_": "List submissions, newest first.",
        "models.show_": "Show a submission's record.",
        "models.logs": "Print a submission's log.",
        "models.chat": "Talk to a deployed model.",
        "compare.compare": "Say which model is better, making any replies and verdicts that are missing.",
        "arena.register": "Add a model that Guanaco does not serve, to compare yours with.",
    },
    "Ship it, or stop it": {
        "aliases.alias": "Give apps a stable name for a model, and move it.",
        "models.deactivate": "Retire a model; its endpoint goes after the grace period. Cancels a pending one.",
        "models.teardown": "Free a model's hardware now. Cancels a pending one.",
        "models.redeploy": "Queue a failed or retired model again, under the same id.",
        "operating.delete": "Tear down a mistaken submission that has no battles, and remove it for good.",
    },
    "Rate models by votes": {
        "models.leaderboard": "Show every rated model, best first.",
        "battles.battles": "Import, list, void and export votes.",
        "arena.pin": "Keep a model from being retired automatically.",
        "arena.unpin": "Let a pinned model be retired again.",
    },
    "Run the platform": {
        "up.up": "Run the sensors, Dagster's UI, the API and the pages, on loopback, until Ctrl-C.",
        "up.serve": "Serve the API and the pages, until Ctrl-C. Deployments still need the daemon.",
        "keys.keys": "Make, list and revoke API keys.",
        "configuration.doctor": "Test the configuration.",
        "operating.usage": "Show hardware hours, from the leases, and their cost.",
        "backfill.backfill": "Make an evaluation for models that are already here, retired ones too.",
        "backfill.reprofile": "Measure latency tables again: a backfill of latency_table.",
        "operating.reap": "Remove what killed runs left behind.",
        "operating.prune": "List stored weights that nothing refers to, or delete them.",
        "operating.backup": "Copy the registry, guanaco.toml and local weights into a folder.",
        "operating.restore": "Bring a backup into a home that has no data.",
        "configuration.render": "Print a model's cluster manifests, without applying them.",
    },
    "Use one part alone": {
        "weights.quantize": "Quantize a model into a folder, for the configured engine.",
        "measuring.profile": "Measure the latency table of any OpenAI-compatible server.",
        "measuring.judge": "Measure the safety judge on labelled texts, or the battle judge on labelled pairs.",
        "arena.rate": "Rate the models in any vote file, storing nothing.",
    },
}


def _name_of(place: str) -> str:
    return place.partition(".")[2].rstrip("_")


def _load(place: str, summary: str) -> Any:
    module, _, name = place.partition(".")
    found = getattr(import_module(f"guanaco_assets.cli.commands.{module}"), name)
    alone = typer.Typer(rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        alone.add_typer(found, name=_name_of(place), help=summary)
    else:
        alone.command(_name_of(place), help=f"{summary}\n\n{inspect.getdoc(found) or ''}")(found)
    return get_group(alone).commands[_name_of(place)]


class _ByTask(TyperGroup):
    """Holds only the name and the summary of each command, which are enough to list it, complete it or suggest it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._listed = {_name_of(place): (place, text) for task in TASKS.values() for place, text in task.items()}
        self.commands = {name: TyperCommand(name, help=text) for name, (_, text) in self._listed.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        return name, _load(*self._listed[name]) if name else None, rest

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, task in TASKS.items():
            with formatter.section(title):
                formatter.write_dl([(_name_of(place).ljust(width), text) for place, text in task.items()])


app = typer.Typer(
    cls=_ByTask,
    help="Says whether a model is better than the one you run and what it will cost, and ships it.",
    epilog="`guanaco COMMAND --help` says more. The guides are in docs/guides.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"guanaco {version('guanaco-assets')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    from guanaco_assets.settings.loading import refuse_unknown_variables  # Here, so that --help stays quick.

    refuse_unknown_variables()


def main() -> None:
    try:
        run_command()
    except SystemExit as end:
        limit_exit_wait(end.code if isinstance(end.code, int) else int(end.code is not None))
        raise


def run_command() -> None:
    treat_signals_as_interrupts()
    collect_less_often()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A reply may hold what the terminal's encoding lacks.
    try:
        app(prog_name="guanaco")
    except (GuanacoError, OSError) as error:
        _fail(describe(error))
    except MemoryError:
        _fail("The command ran out of memory. Allow it more (see `ulimit -v`), or give it less to work on.")
    except Exception as error:
        from sqlalchemy.exc import OperationalError

        # The registry explains its own faults, so this is Dagster's storage, which may have wrapped it.
        fault = error if isinstance(error, OperationalError) else error.__cause__
        if not isinstance(fault, OperationalError):
            raise
        cause = str(fault.orig).partition("\n")[0]
        _fail(f"Dagster's storage cannot be used: {cause}. Check the disk, or the server at GUANACO_DATABASE_URL.")


def _fail(message: str) -> NoReturn:
    print(f"Error: {redact(message)}", file=sys.stderr)
    sys.exit(1)
