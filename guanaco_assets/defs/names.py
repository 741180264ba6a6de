"""The partitions, the built-in evaluations, and the names by which runs are known."""

import dagster as dg

from guanaco_assets.lifecycle.evaluations import own
from guanaco_assets.lifecycle.evaluations.coherence import COHERENCE
from guanaco_assets.lifecycle.evaluations.correctness import CORRECTNESS
from guanaco_assets.lifecycle.evaluations.family_friendly import FAMILY_FRIENDLY
from guanaco_assets.lifecycle.evaluations.judged_battles import JUDGED_BATTLES
from guanaco_assets.lifecycle.evaluations.latency import LATENCY
from guanaco_assets.lifecycle.evaluations.replies import SAMPLE_REPLIES

PARTITIONS = "submissions"
submissions = dg.DynamicPartitionsDefinition(name=PARTITIONS)  # One partition for each submission id.

# The sensors launch their jobs in this order, once a model is known to be coherent.
BUILT_IN = (LATENCY, COHERENCE, SAMPLE_REPLIES, CORRECTNESS, FAMILY_FRIENDLY, JUDGED_BATTLES)
OWN_JOBS = frozenset(
    {"submit", "deploy", "teardown", "redeploy", "retire", "refresh_leaderboard", "refresh_judged_leaderboard"}
    | {"promote_winners", own.JOB, *(one.job for one in BUILT_IN if one.job)}
)
OWN_ASSETS = frozenset(
    {"model_source", "quantized_weights", "live_endpoint", "stress_report", "fleet"}
    | {"battles", "leaderboard", "judged_leaderboard", *(one.name for one in BUILT_IN)}
)

GROUP = "lifecycle"  # Of the assets that have those partitions, so that its "Materialize all" covers them.
FOR_HOSTED = "for_hosted_competitors"  # In the metadata of an evaluation's asset.
LOCATION = "guanaco"
MEASUREMENT_POOL = "measurement"
PARTITION_TAG = "dagster/partition"
PRIORITY_TAG = "dagster/priority"
ACTOR_TAG = "guanaco/actor"  # Set on runs that a command carries out itself.
HARDWARE_TAG = "guanaco/hardware"  # The hardware profile on which a run measures latency tables.
SETTINGS_TAG = "guanaco/sensor_settings"  # The settings by which a sensor found the run due.
OPPONENTS_TAG = "guanaco/opponents"  # Whom a run's judged battles are against, with commas between them.
SAMPLING_TAG = "guanaco/sampling"  # What a run does about a sample of replies that is already there.
RETIRED_TAG = "guanaco/retired"  # The models that a run of `retire` retired.
FOREGROUND_TAG = "guanaco/foreground_lease"

# Dagster goes round the sensors every 5 s, and each tick takes about 1% of a core. These are the seconds between ticks.
EVERY_ROUND, EVERY_OTHER_ROUND, EVERY_THIRD_ROUND = 4, 9, 14
