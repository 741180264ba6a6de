"""The entry point: the list of commands, and how errors and interrupts end one."""

import io
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from guanaco_assets.cli import (
    aliases,
    arena,
    backups,
    battles,
    compare,
    judging,
    keys,
    operating,
    render,
    reprofile,
    retiring,
    running,
    serve,
    stages,
    submitting,
    up,
    viewing,
)
from guanaco_assets.cli.interrupts import treat_signals_as_interrupts
from guanaco_assets.errors import GuanacoError, describe
from guanaco_assets.garbage import collect_less_often
from guanaco_assets.redaction import redact

Command = Callable[..., None] | typer.Typer
TASKS: dict[str, tuple[Command, ...]] = {
    "Try a model": (running.run, submitting.check, submitting.submit, submitting.resubmit),
    "See how it did": (viewing.list_, viewing.show, viewing.logs, viewing.chat, compare.compare, arena.register),
    "Ship it, or stop it": (aliases.alias, retiring.deactivate, retiring.teardown, retiring.redeploy, retiring.delete),
    "Rate models by votes": (arena.leaderboard, battles.battles, arena.pin, arena.unpin),
    "Run the platform": (
        *(up.up, serve.serve, keys.keys, operating.doctor, operating.usage, reprofile.reprofile),
        *(operating.reap, operating.prune, backups.backup, backups.restore, render.render),
    ),
    "Use one part alone": (stages.quantize, stages.profile, judging.judge, arena.rate),
}


def _name_of(command: Command) -> str:
    return str(command.info.name) if isinstance(command, typer.Typer) else command.__name__.rstrip("_")


class _ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, task in TASKS.items():
            helps = {name: self.commands[name].get_short_help_str(limit=200) for name in map(_name_of, task)}
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in helps.items()])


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
    pass


for task in TASKS.values():
    for command in task:
        if isinstance(command, typer.Typer):
            app.add_typer(command)
        else:
            app.command(_name_of(command))(command)


def main() -> None:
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
