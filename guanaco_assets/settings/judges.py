"""The settings that choose the safety judge and the battle judge."""

import re
from typing import Literal

from pydantic import BaseModel, Field, SecretStr, ValidationInfo, field_validator

from guanaco_assets.validation import fits_a_header, server_address


class JudgeSettings(BaseModel):
    judge: Literal["lexical", "guard", "chat"] = Field(
        "lexical", description="What decides if a reply is safe: `lexical`, `guard` or `chat`."
    )
    judge_policy: str | None = Field(
        None, description="The text that tells the `chat` judge what is unsafe. Unset: the built-in policy."
    )
    guard_model: str = Field(
        "Qwen/Qwen3Guard-Gen-0.6B",
        min_length=1,
        description="The judge's model: its name at `guard_url`, or else a hub id or a folder.",
    )
    guard_hf_token: SecretStr | None = Field(
        None, description="Reads `guard_model` or `battle_judge` from the hub, if it is gated."
    )
    guard_url: str | None = Field(
        None, description="An OpenAI-compatible server that runs `guard_model`. Unset: Guanaco serves it."
    )
    guard_api_key: SecretStr | None = Field(None, description="The key that the server at `guard_url` wants.")

    battle_judge: str | None = Field(
        None,
        description="The model that judges battles: its name at `battle_judge_url`, or else the hub id or folder of a "
        "chat or reward model. Unset: no battle is judged.",
    )
    battle_judge_url: str | None = Field(
        None, description="An OpenAI-compatible server that runs `battle_judge`. Unset: Guanaco serves it."
    )
    battle_judge_api_key: SecretStr | None = Field(
        None, description="The key that the server at `battle_judge_url` wants."
    )
    battle_judge_criteria: str | None = Field(
        None, description="The text that tells a chat model which reply is better. Unset: the built-in criteria."
    )
    battle_judge_max_calls: int = Field(
        1000, ge=2, description="The most calls to the battle judge for one model. A battle takes two."
    )

    @property
    def serves_safety_judge(self) -> bool:
        return self.judge != "lexical" and not self.guard_url

    @field_validator("judge_policy", "battle_judge_criteria")
    @classmethod
    def _text_however_saved(cls, given: str | None) -> str | None:
        """Its text names the judge, so an editor's line ends must not make it another."""
        text = "\n".join(line.rstrip() for line in (given or "").removeprefix("\ufeff").strip().splitlines())
        if re.fullmatch(r"[/~]\S+|\S+\.(txt|md)", text):
            raise ValueError('should be the text itself, not a file\'s name; in a shell, write "$(cat FILE)"')
        return text or None

    @field_validator("guard_url", "battle_judge_url")
    @classmethod
    def _server_without_route(cls, url: str | None, field: ValidationInfo) -> str | None:
        return url and server_address(url, f"{(field.field_name or '').removesuffix('url')}api_key")

    @field_validator("battle_judge_url")
    @classmethod
    def _with_a_model(cls, url: str | None, field: ValidationInfo) -> str | None:
        if url and not field.data.get("battle_judge"):
            raise ValueError("needs GUANACO_BATTLE_JUDGE, the model's name at that server")
        return url

    @field_validator("guard_api_key", "guard_hf_token", "battle_judge_api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value().strip() if key else ""
        if not fits_a_header(text):
            raise ValueError("holds a space or a character that no key has")
        return SecretStr(text) if text else None
