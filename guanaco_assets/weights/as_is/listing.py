"""Which models the configured vLLM can serve."""

import os
import shutil
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from guanaco_assets.errors import TransientError

_ASKING_SECONDS = 180
_OF_THE_DEFAULT_IMAGE = Path(__file__).with_name("vllm_models.json")


class Listing(BaseModel):
    version: str
    architectures: frozenset[str]
    # Those whose config can be read with no code from the repo.
    model_types: frozenset[str]
    # Where it is installed. None if it could not be asked, and this is the list of the default image.
    package: Path | None = None


class _Remembered(BaseModel):
    listing: Listing
    stamp: list[tuple[str, int]]


class Vllm(BaseModel):
    # None where it runs in an image.
    program: str | None = None
    # Importing vLLM takes seconds, so its answer is kept here until its environment changes.
    answer_file: Path | None = None

    def listing(self) -> Listing:
        found = self.program and shutil.which(self.program)
        asked = self._of(Path(found).resolve()) if found else None
        return asked or Listing.model_validate_json(_OF_THE_DEFAULT_IMAGE.read_bytes())

    def _of(self, program: Path) -> Listing | None:
        with suppress(OSError, ValidationError):
            known = self.answer_file and _Remembered.model_validate_json(self.answer_file.read_bytes())
            if known and known.stamp == _stamp(program, known.listing):
                return known.listing
        if (listing := _ask(program)) and self.answer_file:
            with suppress(OSError):
                draft = self.answer_file.with_suffix(f".{uuid.uuid4().hex}")
                draft.parent.mkdir(parents=True, exist_ok=True)
                draft.write_text(_Remembered(listing=listing, stamp=_stamp(program, listing)).model_dump_json())
                draft.replace(self.answer_file)
        return listing


def _stamp(program: Path, listing: Listing) -> list[tuple[str, int]]:
    """Installing any package changes the folder that holds them all."""
    return [(str(path), path.stat().st_mtime_ns) for path in (program, (listing.package or program).parent)]


def _ask(program: Path) -> Listing | None:
    """None if the program is not that of a Python environment, as when it is a script that starts a container."""
    quiet = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "PYTHONSAFEPATH": "1"}
    try:
        with program.open("rb") as script:
            first = os.fsdecode(script.readline(4096))
        python = first[2:].split() if first.startswith("#!") and "python" in first else [program.with_name("python")]
        ran = subprocess.run(
            [*python, Path(__file__).with_name("ask_vllm.py")],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, **quiet},
            timeout=_ASKING_SECONDS,
            check=False,
        )
        return Listing.model_validate_json(ran.stdout.strip().rpartition(b"\n")[2])
    except subprocess.TimeoutExpired:
        raise TransientError(f"{program} did not list its models in {_ASKING_SECONDS} s. Try again.") from None
    except (OSError, ValidationError):
        return None
