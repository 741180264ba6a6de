"""The partitions, and the names by which runs are known."""

import dagster as dg

PARTITIONS = "submissions"
submissions = dg.DynamicPartitionsDefinition(name=PARTITIONS)  # One partition for each submission id.

GROUP = "lifecycle"  # Of the assets that have those partitions, so that its "Materialize all" covers them.
LOCATION = "guanaco"
MEASUREMENT_POOL = "measurement"
PARTITION_TAG = "dagster/partition"
PRIORITY_TAG = "dagster/priority"
ACTOR_TAG = "guanaco/actor"  # Set on runs that a command carries out itself.
HARDWARE_TAG = "guanaco/hardware"  # The hardware profile on which a run measures latency tables.
SETTINGS_TAG = "guanaco/sensor_settings"  # The settings by which a sensor found the run due.
OPPONENTS_TAG = "guanaco/opponents"  # Whom a run's judged battles are against, with commas between them.
RETIRED_TAG = "guanaco/retired"  # The models that a run of `retire` retired.
FOREGROUND_TAG = "guanaco/foreground_lease"

# Dagster goes round the sensors every 5 s, and each tick takes about 1% of a core. These are the seconds between ticks.
EVERY_ROUND, EVERY_OTHER_ROUND, EVERY_THIRD_ROUND = 4, 9, 14
