"""How a model stands at the end of `guanaco run`. It goes to stderr, so that `--json` prints only the record."""

from collections.abc import Iterator, Sequence

from guanaco_assets.arena.rules.baseline import Held
from guanaco_assets.cli.printing.output import err, say
from guanaco_assets.cli.printing.paired import show_paired
from guanaco_assets.figures import counted
from guanaco_assets.lifecycle.views.comparison.conclusion import listed
from guanaco_assets.lifecycle.views.paired import Paired
from guanaco_assets.lifecycle.views.release_gate import ReleaseGate, Standing


def say_standing(gate: ReleaseGate, standing: Standing, not_made: Sequence[str]) -> None:
    if gate.requirements:
        met = len(gate.requirements) - len(standing.shortfalls)
        say(f"\nRequirements met: {met} of {len(gate.requirements)}", "bold")
    for one in standing.shortfalls:
        say(f"Missed {one}", "red") if one.missed else say(f"Not reached: {one.requirement}")
    if standing.held and gate.baseline:
        names = {name: name for name in (standing.record.submission_id, gate.baseline)}
        show_paired([paired for paired, _ in standing.held], names, err, with_gains=False)
        say(f"\nAgainst the baseline {gate.baseline}", "bold")
    for paired, held in standing.held:
        say(" ".join(_held_lines(paired, held, gate.margin)), "green" if held.outcome == "passed" else "red")
    for asset in gate.beyond_baseline:
        say(f"{asset} is not compared: it needs an endpoint of Guanaco's, and {gate.baseline} is hosted.", "yellow")
    for fault in standing.faults:
        say(f"\n{fault}", "red")
    if not_made and standing.has_failed:
        say(f"\nThe run stopped there, and did not make {listed(not_made)}.")


def _held_lines(paired: Paired, held: Held, margin: float | None) -> Iterator[str]:
    on, drop = f"On {paired.measure}", f"{held.possible_drop:.3f}"
    cases = counted(paired.cases, "case")
    if held.outcome == "worse":
        yield f"{on} it is surely worse, by {-paired.difference:.3f} and perhaps by as much as {drop}."
    elif held.outcome == "unsure":
        yield f"{on} it is not surely within the margin of {margin:g}: {cases} could have missed a drop of {drop}."
        if held.more_cases:
            yield f"About {counted(held.more_cases, 'more case')} like these would show that it is."
    elif not held.possible_drop:
        yield f"{on} it is ahead, and these {cases} could have missed no drop at all."
    else:
        stands = f"surely within the margin of {margin:g}" if margin else "not surely worse"
        yield f"{on} it is {stands}. These {cases} could have missed a drop of up to {drop}."
    if paired.left_out:
        yield f"That allows for the worst on the {counted(paired.left_out, 'case')} left out."
