"""The tables as they are today. A change here needs a migration. Times are seconds since 1970."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.schema import SchemaItem

metadata = MetaData()
VERSION_TABLE = "guanaco_alembic_version"
LATEST_REVISION = "0015"
_BATTLE_NUMBER = BigInteger().with_variant(Integer, "sqlite")


def _table(name: str, *parts: SchemaItem, **options: Any) -> Table:
    """Tables carry a prefix because Dagster's may share the database."""
    return Table(f"guanaco_{name}", metadata, *parts, **options)


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


def _submission_id(*, primary_key: bool = False, nullable: bool = False) -> Column[str]:
    target = ForeignKey("guanaco_submissions.id")
    return Column("submission_id", Text, target, primary_key=primary_key, nullable=nullable)


submissions = _table(
    "submissions",
    Column("id", Text, primary_key=True),
    Column("service_name", Text, nullable=False),
    Column("slug", Text, nullable=False),
    Column("developer_uid", Text, nullable=False),
    Column("by_admin", Boolean, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("folder", Text),
    Column("facts", JSON, nullable=False),
    Column("hf_token", Text),
    Column("had_token", Boolean, nullable=False),
    Column("evaluate_only", Boolean, nullable=False),
    Column("status", Text, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("restarts", Integer, nullable=False),
    Column("failure_reason", Text),
    Column("teardown_at", Double),
    Column("teardown_error", Text),
    Column("created_at", Double, nullable=False),
    Column("changed_at", Double, nullable=False),
    Column("hosted", JSON(none_as_null=True)),  # Set for a model that someone else serves.
    Column("conversations_file", Text),  # What `--conversations` last named for it.
    Column("was_evaluate_only", Boolean, nullable=False, server_default=false()),  # And is now kept live.
    Column("public_id", Text),  # What visitors call it. Null until it has been in the arena.
    Index("guanaco_submissions_public_id", "public_id", "id", "developer_uid"),
    Index("guanaco_submissions_service_name", "service_name", unique=True),
    Index("guanaco_submissions_slug", "slug"),
    Index("guanaco_submissions_status", "status", "changed_at"),
    Index("guanaco_submissions_created_at", "created_at"),
    Index("guanaco_submissions_developer", "developer_uid", "created_at"),
)

status_changes = _table(
    "status_changes",
    Column("id", Integer, primary_key=True),
    _submission_id(),
    Column("generation", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("guanaco_status_changes_once", "submission_id", "generation", "status", unique=True),
    sqlite_autoincrement=True,  # A sensor's cursor is one of these numbers, so a deleted one must not come again.
)

# All that stays of a deleted submission, so that no other model gets its id.
deleted_submissions = _table(
    "deleted_submissions",
    Column("id", Text, primary_key=True),
    Column("service_name", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("guanaco_deleted_submissions_service_name", "service_name"),
)

weights = _table(
    "weights",
    _submission_id(primary_key=True),
    Column("role", Text, primary_key=True),
    Column("key", Text, nullable=False),
    Column("summary", JSON, nullable=False),
    Index("guanaco_weights_key", "key"),
)

leases = _table(
    "leases",
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("holder_id", Text),
    Column("run_id", Text),
    _submission_id(nullable=True),
    Column("generation", Integer),
    Column("attempt", Integer, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("exclusive", Boolean, nullable=False),
    Column("weights_key", Text),
    Column("needs_sweep", Boolean, nullable=False),
    Column("hardware", JSON(none_as_null=True)),
    Column("note", Text),
    Column("url", Text),
    Column("timeouts", Integer, nullable=False),
    Column("unhealthy_since", Double),
    Column("requested_at", Double, nullable=False),
    Column("granted_at", Double),
    Column("expires_at", Double),
    Column("ended_at", Double),
    Column("end_reason", Text),
    Column("released_at", Double),
    Index("guanaco_leases_released_at", "released_at"),
    Index("guanaco_leases_submission", "submission_id"),
    Index("guanaco_leases_run", "run_id"),
    Index("guanaco_leases_needs_sweep", "needs_sweep"),
)

measurements = _table(
    "measurements",
    Column("id", Integer, primary_key=True),
    _submission_id(),
    Column("generation", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("hardware_name", Text, nullable=False),
    Column("conditions", JSON, nullable=False),
    Column("result", JSON(none_as_null=True)),
    Column("error", Text),
    Column("final", Boolean, nullable=False),
    Column("at", Double, nullable=False),
    Column("setup", JSON, nullable=False, server_default="{}"),
    Column("cases", JSON(none_as_null=True)),  # Apart from the result, which every record reads.
    Index("guanaco_measurements_submission", "submission_id", "kind"),
)

checkpoints = _table(
    "checkpoints",
    _submission_id(primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("conditions", JSON, nullable=False),
    Column("state", JSON, nullable=False),
    Column("at", Double, nullable=False),
)

# A step that met an outage, and is tried again at `retry_at`.
waits = _table(
    "waits",
    _submission_id(primary_key=True),
    Column("purpose", Text, primary_key=True),
    Column("generation", Integer, nullable=False),
    Column("service", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("retry_at", Double, nullable=False),
    Column("holds_all", Boolean, nullable=False),
)

# The evaluations that every deployed model is to get. The sensors keep it in step with the Dagster definitions.
evaluations = _table(
    "evaluations",
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("reads_replies", Boolean, nullable=False),
    Column("for_hosted", Boolean, nullable=False),
    Column("setup", JSON, nullable=False),
)

# What a name stood for when it was last loaded: an evaluation's code, a served judge's commit, the conversations.
versions = _table("versions", Column("name", Text, primary_key=True), Column("version", Text, nullable=False))

conversations = _table(
    "conversations",
    Column("set_version", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("content", JSON, nullable=False),
)

replies = _table(
    "replies",
    _submission_id(primary_key=True),
    Column("set_version", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("conversation_id", Text, nullable=False),
    # JSON, since a model can write a NUL, which PostgreSQL's text refuses. Null for a request that failed.
    Column("reply", JSON(none_as_null=True)),
    Column("seconds", Double, nullable=False),
    Column("details", JSON(none_as_null=True)),  # The rest of a `Reply`, where that is known.
)

# A row for each judge and conversation set, since verdicts on different conversations do not add up.
battle_judges = _table(
    "battle_judges",
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),  # Its model, and the version of its prompt.
    Column("set_version", Text, nullable=False),
    Column("setup", Text, nullable=False),  # Stands for the settings that chose it.
    Column("used_at", Double, nullable=False),
    # Counts the changes to its battles. The next two say how many of those the board, and its asset, have.
    Column("revision", Integer, nullable=False),
    Column("fitted", Integer, nullable=False),
    Column("published", Integer, nullable=False),
    Column("board", JSON, nullable=False),
    Index("guanaco_battle_judges_name", "name", "set_version", unique=True),
)

# Kept apart from `battles`, which are people's.
judged_battles = _table(
    "judged_battles",
    Column("judge_id", Integer, ForeignKey("guanaco_battle_judges.id"), primary_key=True),
    Column("model_a", Text, ForeignKey("guanaco_submissions.id"), primary_key=True),
    Column("model_b", Text, ForeignKey("guanaco_submissions.id"), primary_key=True),
    Column("conversation_id", Text, primary_key=True),
    # The verdict with each reply shown first, or why there is none. Null until it is asked for.
    Column("a_first", Text),
    Column("b_first", Text),
    Column("score_a", Double),  # Null unless both verdicts could be read.
    Column("length_a", Integer, nullable=False),
    Column("length_b", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Index("guanaco_judged_battles_model_b", "judge_id", "model_b"),
)

log_entries = _table(
    "log_entries",
    Column("id", Integer, primary_key=True),
    _submission_id(),
    Column("level", Text, nullable=False),
    Column("entry", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("guanaco_log_entries_submission", "submission_id", "id"),
)

alerts = _table(
    "alerts",
    Column("key", Text, primary_key=True),
    Column("text", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("sent_at", Double),
    Index("guanaco_alerts_sent_at", "sent_at"),
)

moments = _table(
    "moments",
    Column("name", Text, primary_key=True),
    Column("at", Double, nullable=False),
)

# At most one row.
identity = _table(
    "identity",
    Column("value", Text, primary_key=True),
    Column("restored_from", Text),  # The home that this one is a copy of, until it takes over.
)

battle_imports = _table(
    "battle_imports",
    Column("id", Integer, primary_key=True),
    Column("source", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("rows", Integer, nullable=False),
    Column("digest", Text, nullable=False),
    Column("added", BigInteger, nullable=False),
    Column("touched_at", Double, nullable=False),
    Column("kind", Text, nullable=False, server_default="import"),
    Index("guanaco_battle_imports_state", "state"),
)

battles = _table(
    "battles",
    Column("id", _BATTLE_NUMBER, primary_key=True),
    Column("import_id", Integer, nullable=False),
    Column("model_a", Text, nullable=False),
    Column("model_b", Text, nullable=False),
    Column("score_a", Double, nullable=False),
    Column("battle_id", Text),
    Column("at", Double, nullable=False),
    Column("source", Text),  # Null for a vote of a file, and for those from before sources were kept.
    Column("voter", Text),
    Column("conversation_id", Text),
    # Why it is void, as `Void` flags: after the correction that last changed it, and before.
    Column("void", Integer, nullable=False, server_default="0"),
    Column("was_void", Integer),
    Column("correction_id", Integer),
    Column("replaced_id", Text),  # The battle_id that a later import took from it.
    Index("guanaco_battles_import", "import_id"),
    Index("guanaco_battles_battle_id", "battle_id", unique=True),
    _partial_index("guanaco_battles_voter", "voter", where="voter IS NOT NULL"),
    _partial_index("guanaco_battles_conversation_id", "conversation_id", where="conversation_id IS NOT NULL"),
    _partial_index("guanaco_battles_correction_id", "correction_id", where="correction_id IS NOT NULL"),
)

# Apart from the battles, so that those stay quick to go through.
battle_texts = _table(
    "battle_texts",
    Column("id", _BATTLE_NUMBER, ForeignKey("guanaco_battles.id", ondelete="CASCADE"), primary_key=True),
    Column("text", Text, nullable=False),
)

# At most one row: the secret with which visitors' addresses are hashed.
voter_salt = _table("voter_salt", Column("value", Text, primary_key=True))

pair_totals = _table(
    "pair_totals",
    Column("import_id", Integer, primary_key=True),
    Column("a", Text, primary_key=True),
    Column("b", Text, primary_key=True),
    Column("wins", Integer, nullable=False),
    Column("losses", Integer, nullable=False),
    Column("ties", Integer, nullable=False),
)

model_totals = _table(
    "model_totals",
    Column("import_id", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("stint", Integer, primary_key=True),
    Column("wins", Integer, nullable=False),
    Column("losses", Integer, nullable=False),
    Column("ties", Integer, nullable=False),
)

outside_models = _table(
    "outside_models",
    Column("key", Text, primary_key=True),  # The name in lower case.
    Column("name", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("at", Double, nullable=False),
)

pins = _table("pins", _submission_id(primary_key=True))

# One row, for the fit that `standings` holds.
leaderboard = _table(
    "leaderboard",
    Column("battles", BigInteger, primary_key=True, autoincrement=False),
    Column("anchor_model", Text),
    Column("anchor_rating", Double),
    Column("published", Boolean, nullable=False),
    Column("at", Double, nullable=False),
    Column("corrections", Integer, nullable=False, server_default="0"),
    Column("voter_cap", Integer),
)

standings = _table(
    "standings",
    Column("name", Text, primary_key=True),
    Column("rating", Double, nullable=False),
    Column("low", Double, nullable=False),
    Column("high", Double, nullable=False),
    Column("battles", Integer, nullable=False),
    Column("wins", Double, nullable=False),
    Column("connected", Boolean, nullable=False),
    Column("stint", Integer, nullable=False),
    Column("stint_wins", Integer, nullable=False),
    Column("stint_losses", Integer, nullable=False),
    Column("stint_ties", Integer, nullable=False),
    Column("capped_rating", Double),
    Column("rank_best", Integer),
    Column("rank_worst", Integer),
)

retirements = _table(
    "retirements",
    Column("id", Integer, primary_key=True),
    _submission_id(),
    Column("stint", Integer, nullable=False),
    Column("reason", Text, nullable=False),
    Column("explanation", Text, nullable=False),
    Column("evidence", JSON, nullable=False),
    Column("dry_run", Boolean, nullable=False),
    Column("withdrawn_at", Double),
    Column("at", Double, nullable=False),
    _partial_index(
        "guanaco_retirements_once",
        "submission_id",
        "stint",
        "reason",
        "dry_run",
        where="withdrawn_at IS NULL",
        unique=True,
    ),
)

keys = _table(
    "keys",
    Column("id", Text, primary_key=True),
    Column("digest", Text),  # None for the admin's key behind a sign-in link, which has no secret of its own.
    Column("name", Text, nullable=False),
    Column("is_admin", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    Column("alias", Text),  # Set for a key that may only chat through that alias.
    Index("guanaco_keys_digest", "digest", unique=True),
)

sessions = _table(
    "sessions",
    Column("digest", Text, primary_key=True),
    Column("key_id", Text, ForeignKey("guanaco_keys.id"), nullable=False),
    Column("is_link", Boolean, nullable=False),
    Column("expires_at", Double, nullable=False),
)

tickets = _table(
    "tickets",
    Column("digest", Text, primary_key=True),
    Column("model_a", Text, nullable=False),
    Column("model_b", Text, nullable=False),
    Column("issued_at", Double, nullable=False),
    Column("text", Text),
    Index("guanaco_tickets_issued_at", "issued_at"),
)

feedback = _table(
    "feedback",
    _submission_id(primary_key=True),
    Column("conversation_id", Text, primary_key=True),
    Column("thumbs_up", Boolean, nullable=False),
    Column("public", Boolean, nullable=False),
    Column("item", JSON, nullable=False),
    Column("at", Double, nullable=False),
    # Set for feedback that came with an alias's key.
    Column("alias", Text),
    Column("user_id", Text),
    Column("for_admins", Boolean, nullable=False, server_default=false()),  # It holds an app's user's conversation.
    Index("guanaco_feedback_alias", "alias", "at"),
)

aliases = _table(
    "aliases",
    Column("name", Text, primary_key=True),
    Column("members", JSON, nullable=False),
    Column("move_id", Integer),
    Column("follows", Text),
    Column("dry_run", Boolean, nullable=False),
    Column("arena", Boolean, nullable=False, server_default=false()),
)

alias_changes = _table(
    "alias_changes",
    Column("id", Integer, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("alias", "action", "state", "actor", "reason")),
    Column("members", JSON, nullable=False),
    Column("evidence", JSON(none_as_null=True)),
    Column("rolls_back_to", Integer),
    Column("failure", Text),
    Column("asked_at", Double, nullable=False),
    Column("settled_at", Double),
    Column("brought_up", JSON(none_as_null=True)),
    Column("arena", Boolean, nullable=False, server_default=false()),
    Index("guanaco_alias_changes_alias", "alias", "id"),
)
