"""Puts aliases into words and tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from guanaco_assets.cli.printing.output import out, say, show, styled, table

AliasView = Mapping[str, Any]
_IN_THE_ARENA = "in the arena, where anyone can prompt them with no key. They stay on the public leaderboard for good."
_EVIDENCE = {"votes": "people's votes", "judge": "the battle judge"}


def show_warnings(view: AliasView) -> None:
    for warning in view["warnings"]:
        say(warning, "yellow")


def show_outcome(view: AliasView) -> None:
    name, members, moving_to = view["name"], view["members"], view["moving_to"]
    if members:
        show(f"{name} is answered by {_split(_shares(members))}.")
    else:
        show(f"{name} has no model yet." if moving_to else f"{name} is removed, and its keys get no replies.")
    if moving_to:
        unready = [one for one in moving_to if one["status"] != "deployed"] or moving_to
        stages = "; ".join(f"{one['submission_id']}: {one['stage'] or one['status']}" for one in unready)
        show(f"It will move to {_split(_shares(moving_to))}, and waits for {stages}.")
    if view["follows"]:
        show(f"It follows {_EVIDENCE[view['follows']]}{', as a dry run' * view['dry_run']}.")
    elif view["history"] and view["history"][-1]["action"] == "unfollow":
        show("It no longer follows the leaderboard.")
    if members or moving_to:
        show(_who_may_prompt(view))


def _who_may_prompt(view: AliasView) -> str:
    if view["follows"] == "votes":
        return f"While it follows votes, its members are {_IN_THE_ARENA}"
    last = [one for one in view["history"] if one["members"] and one["state"] in ("done", "waiting")][-1]
    if last["arena"]:
        return f"Its members are {_IN_THE_ARENA}"
    return "Its members are kept out of the arena. `guanaco alias set --arena` lets voters meet them."


def show_aliases(views: Sequence[AliasView], *, with_history: bool) -> None:
    if not views:
        say("No aliases. Make one with `guanaco alias set production ID`.")
    for place, view in enumerate(views):
        if place:
            show("")
        show_outcome(view)
        if view["members"]:
            _show_members(view)
        if view["challengers"]:
            _show_challengers(view["challengers"])
        if with_history:
            _show_history(view["history"])
        show_warnings(view)


def _show_members(view: AliasView) -> None:
    members, rows = {one["submission_id"]: one for one in view["members"]}, []
    for one in view["feedback"]:
        member = members[one["submission_id"]]
        approval = "" if one["approval"] is None else f"{one['approval']:.0%} ({one['low']:.0%} to {one['high']:.0%})"
        counts = (f"{one[name]:,}" for name in ("thumbs_up", "thumbs_down", "users"))
        rows.append([one["submission_id"], _percent(member["share"]), styled(member["status"]), *counts, approval])
    numbers = ["share", "up", "down", "users"]
    out.print(table(["id", "share", "status", *numbers[1:], "approval (95% interval)"], rows, numbers))
    largest, *others = view["feedback"]
    for one in (one for one in others if one["lead"] is not None):
        verdict = "better" if one["lead_low"] > 0 else "worse" if one["lead_high"] < 0 else "not clearly apart"
        ahead, low, high = (f"{100 * one[name]:+.0f}" for name in ("lead", "lead_low", "lead_high"))
        show(f"{one['submission_id']} against {largest['submission_id']}: {ahead} points ({low} to {high}), {verdict}.")


def _show_challengers(challengers: Sequence[AliasView]) -> None:
    show("")
    rows = [
        [one["challenger"], *(f"{one[name]:,}" for name in ("wins", "losses", "ties")), f"{one['p_value']:.2g}"]
        for one in challengers
    ]
    out.print(table(["challenger", "won", "lost", "tied", "p"], rows, ["won", "lost", "tied", "p"]))
    needed, battles = challengers[0]["p_value_needed"], challengers[0]["battles_needed"]
    show(f"A promotion takes a p of {needed:.2g} or less{f', and {battles:,} counted votes' * (battles > 1)}.")


def _show_history(history: Sequence[AliasView]) -> None:
    show("")
    rows = []
    for one in history:
        action = one["action"] if one["state"] == "done" else f"{one['action']} ({one['state']})"
        to = _EVIDENCE[one["evidence"]["on"]] if one["action"] == "follow" else _split(one["members"])
        why = " ".join(filter(None, [one["reason"], one["failure"] and f"Cancelled: {one['failure']}"]))
        rows.append(
            [one["timestamp"], action.replace("_", " "), to + ", in the arena" * one["arena"], one["actor"], why]
        )
    out.print(table(["when", "change", "to", "by", "why"], rows))


def _shares(members: Sequence[AliasView]) -> dict[str, float]:
    return {one["submission_id"]: one["share"] for one in members}


def _split(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{name} ({_percent(share)})" if len(shares) > 1 else name for name, share in shares.items())


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
