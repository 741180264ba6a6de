"""Says what a voiding did, the same in the terminal and on the pages."""

from collections.abc import Iterator

from guanaco_assets.figures import counted
from guanaco_assets.lifecycle.competition.voiding import VoidSummary


def void_lines(done: VoidSummary, *, undo: bool, erase: bool) -> Iterator[str]:
    yield f"{'Restored' if undo else 'Voided'} {counted(done.changed, 'vote')}, and refitted the ratings."
    if unchanged := done.votes - done.changed - done.still_void:
        yield f"Already {'counting' if undo else 'void'}: {unchanged:,}."
    if done.still_void:
        yield f"Still void, by another command that is not undone or cannot be: {done.still_void:,}."
    if erase:
        feedback = f", and from {done.erased_feedback:,} of feedback" if done.erased_feedback else ""
        yield f"Erased the voter's id and text from {counted(done.votes, 'vote')}{feedback}. Backups still hold them."
    for one in done.retirements:
        name = one["submission_id"]
        mend = "It stays deployed." if one["stays"] else f"It is {one['status']}: run `guanaco redeploy {name}`."
        yield f"The retirement of {name} no longer holds. {mend}"
