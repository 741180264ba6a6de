"""How a model stands at the end of `guanaco run`. It goes to stderr, so that `--json` prints only the record."""

from collections.abc import Sequence

from guanaco_assets.cli.printing.output import err, say
from guanaco_assets.cli.printing.paired import show_paired
from guanaco_assets.lifecycle.views.comparison.conclusion import listed
from guanaco_assets.lifecycle.views.release_gate import ReleaseGate, Standing, held_lines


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
        say(" ".join(held_lines(paired, held, gate.margin)), "green" if held.outcome == "passed" else "red")
    for fault in standing.faults:
        say(f"\n{fault}", "red")
    if not_made and standing.has_failed:
        say(f"\nThe run stopped there, and did not make {listed(not_made)}.")
