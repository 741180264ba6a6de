"""The statuses of a submission, and the changes allowed between them."""

from enum import StrEnum


class Status(StrEnum):
    PENDING = "pending"
    DEPLOYED = "deployed"
    FAILED = "failed"
    INACTIVE = "inactive"
    TORNDOWN = "torndown"

    def may_become(self, other: "Status") -> bool:
        return other in _NEXT[self]


RETIRED = (Status.INACTIVE, Status.TORNDOWN)
_NEXT = {
    Status.PENDING: {Status.DEPLOYED, Status.FAILED, Status.INACTIVE},  # The last when an alias's move is cancelled.
    Status.DEPLOYED: {Status.PENDING, Status.INACTIVE},
    Status.INACTIVE: {Status.TORNDOWN, Status.PENDING, Status.DEPLOYED},
    Status.FAILED: {Status.PENDING},
    Status.TORNDOWN: {Status.PENDING},
}
