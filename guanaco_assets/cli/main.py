"""The entry point: the list of commands, and how errors and interrupts end one."""

import io
import sys
from typing import Annotated, NoReturn

import typer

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
from guanaco_assets.redaction import redact

app = typer.Typer(
    help="Takes Hugging Face models through quantizing, serving, stress, latency and safety checks.",
    no_args_is_help=True,
    add_completion=False,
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


for command in (
    running.run,
    up.up,
    serve.serve,
    submitting.submit,
    submitting.check,
    viewing.list_,
    viewing.show,
    viewing.logs,
    viewing.chat,
    compare.compare,
    retiring.deactivate,
    retiring.teardown,
    retiring.redeploy,
    submitting.resubmit,
    retiring.delete,
    arena.pin,
    arena.unpin,
    reprofile.reprofile,
    arena.leaderboard,
    arena.register,
    arena.rate,
    operating.reap,
    operating.prune,
    operating.usage,
    operating.doctor,
    backups.backup,
    backups.restore,
    render.render,
    stages.quantize,
    stages.profile,
    judging.judge,
):
    app.command(command.__name__.rstrip("_"))(command)
app.add_typer(aliases.alias, name="alias")
app.add_typer(battles.battles, name="battles")
app.add_typer(keys.keys, name="keys")


def main() -> None:
    treat_signals_as_interrupts()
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
