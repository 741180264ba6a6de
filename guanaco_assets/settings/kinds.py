"""Kinds of value that several settings share."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from guanaco_assets.validation import no_boolean


def absolute(path: str | Path) -> Path:
    try:
        return Path(path).expanduser().resolve()
    except RuntimeError:
        raise ValueError("starts with an unknown user's ~, or is a loop of links; write the whole path") from None


AbsolutePath = Annotated[Path, AfterValidator(absolute)]
Price = Annotated[float, BeforeValidator(no_boolean), Field(gt=0, le=1e12)]
Share = Annotated[float, Field(gt=0, lt=1)]
