"""The name with which a home marks its Pods and weights, and that of the home of which it is a restored copy."""

import secrets

import sqlalchemy as sa

from guanaco_assets.registry.queries import Queries
from guanaco_assets.registry.tables import identity


class Identity(Queries):
    def find(self) -> str | None:
        return self._connection.execute(sa.select(identity.c.value)).scalar()

    def ensure(self) -> str:
        if (value := self.find()) is None:
            self.set(value := secrets.token_hex(6))
        return value

    def restored_from(self) -> str | None:
        """None once it has taken over."""
        return self._connection.execute(sa.select(identity.c.restored_from)).scalar()

    def set(self, value: str, *, restored_from: str | None = None) -> None:
        self._delete(identity)
        self._insert(identity, value=value, restored_from=restored_from)
