"""The registry as a whole: one transaction through which every table is reached, its identity, and its copies."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from guanaco_assets.registry.alerts import Alerts
from guanaco_assets.registry.aliases import Aliases
from guanaco_assets.registry.battles import Battles
from guanaco_assets.registry.competitors import Competitors
from guanaco_assets.registry.database import Database
from guanaco_assets.registry.evaluations import Evaluations
from guanaco_assets.registry.feedback import Feedback
from guanaco_assets.registry.identity import Identity
from guanaco_assets.registry.imports import Imports
from guanaco_assets.registry.judged import Judged
from guanaco_assets.registry.keys import Keys, Sessions
from guanaco_assets.registry.leaderboard import Leaderboard
from guanaco_assets.registry.leases import Lease, Leases
from guanaco_assets.registry.logs import Logs
from guanaco_assets.registry.measurements import Measurements
from guanaco_assets.registry.moments import Moments
from guanaco_assets.registry.ranking import Ranking
from guanaco_assets.registry.replies import Replies
from guanaco_assets.registry.retirements import Retirements
from guanaco_assets.registry.submissions import Submissions
from guanaco_assets.registry.tables import keys, metadata, outside_models, submissions
from guanaco_assets.registry.tickets import Tickets
from guanaco_assets.registry.votes import Votes
from guanaco_assets.registry.waits import Waits
from guanaco_assets.registry.weights import WeightsInUse

_ROWS_AT_ONCE = 1000


class Transaction:
    def __init__(self, connection: sa.Connection, now: float) -> None:
        self.connection = connection
        self.now = now
        self.logs = Logs(connection, now)
        self.leaderboard = Leaderboard(connection, now)
        self.submissions = Submissions(connection, now, self.logs, self.leaderboard)
        self.weights = WeightsInUse(connection, now)
        self.leases = Leases(connection, now)
        self.waits = Waits(connection, now)
        self.measurements = Measurements(connection, now)
        self.evaluations = Evaluations(connection, now)
        self.replies = Replies(connection, now)
        self.alerts = Alerts(connection, now)
        self.moments = Moments(connection, now)
        self.identity = Identity(connection, now)
        self.competitors = Competitors(connection, now)
        self.imports = Imports(connection, now)
        self.battles = Battles(connection, now, self.competitors)
        self.votes = Votes(connection, now)
        self.judged = Judged(connection, now)
        self.retirements = Retirements(connection, now)
        self.ranking = Ranking(connection, now)
        self.keys = Keys(connection, now)
        self.sessions = Sessions(connection, now)
        self.tickets = Tickets(connection, now)
        self.feedback = Feedback(connection, now)
        self.aliases = Aliases(connection, now)


class Registry(Database):
    """The database, with the queries of every table in each transaction."""

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._transaction(write=False) as connection:
            yield Transaction(connection, self._clock(connection))

    @contextmanager
    def write(self, under: Lease | None = None) -> Iterator[Transaction]:
        """Writes nothing, and raises `LeaseLostError`, if the lease has ended."""
        with self._transaction(write=True) as connection:
            transaction = Transaction(connection, self._clock(connection))
            if under:
                transaction.leases.require(under)
            yield transaction
        if transaction.submissions.erased_a_token:
            self.drop_old_pages()


def identity_of(registry: Registry) -> str:
    """Made when it is first asked for. It is no setting, since a copied setting would make one installation's
    reaper delete another's endpoints.
    """
    with registry.read() as transaction:
        if value := transaction.identity.find():
            return value
    with registry.write() as transaction:
        return transaction.identity.ensure()


def holds_data(registry: Transaction) -> bool:
    """Whether anyone has stored anything. Battles need models, and `guanaco up` makes a key that has no digest."""
    queries = (submissions.select(), outside_models.select(), keys.select().where(keys.c.digest.is_not(None)))
    return any(registry.connection.execute(query.limit(1)).first() for query in queries)


def copy_registry(source: Transaction, target: Transaction) -> None:
    """Replaces every row of the target."""
    for table in reversed(metadata.sorted_tables):
        target.connection.execute(table.delete())
    for table in metadata.sorted_tables:
        with source.connection.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE)) as rows:
            for some in rows.partitions():
                target.connection.execute(table.insert(), [row._asdict() for row in some])
        if target.connection.dialect.name == "postgresql" and (number := table.autoincrement_column) is not None:
            # Its sequences know nothing of rows that came with their numbers.
            sequence = sa.func.pg_get_serial_sequence(table.name, number.name)
            following = sa.func.coalesce(sa.func.max(number), 0) + 1
            target.connection.execute(sa.select(sa.func.setval(sequence, following, False)))
