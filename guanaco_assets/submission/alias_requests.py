"""What can be asked of an alias, by a command or over HTTP."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

Evidence = Literal["votes", "judge"]


class AliasRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    action: ClassVar[str]
    reason: str = Field("", max_length=1000, description="Kept in the alias's history.")


class SetAlias(AliasRequest):
    """Points the alias at one model or a split, once the new models are deployed. Makes the alias if need be."""

    action = "set"
    members: dict[str, Annotated[float, Field(strict=True)]] = Field(
        min_length=1, max_length=20, description='Each model\'s weight, by id: `{"A": 90, "B": 10}`.'
    )
    force: bool = Field(False, description="Add a model even if it is not coherent, or its host does not answer.")
    arena: bool = Field(False, description="Put the members in the arena, where anyone can prompt them with no key.")


class RollBackAlias(AliasRequest):
    """Undoes the latest move, and stops the following."""

    action = "rollback"


class RemoveAlias(AliasRequest):
    """Ends the alias. Its history and its keys stay."""

    action = "remove"


class FollowAlias(AliasRequest):
    """Lets the sensors move the alias to a model that beats its present one."""

    action = "follow"
    on: Evidence = "votes"
    dry_run: bool = Field(False, description="Report each promotion, once, and move nothing.")
    stop: bool = Field(False, description="Stop following.")
