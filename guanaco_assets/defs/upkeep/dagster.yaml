telemetry:
  enabled: false

nux:
  enabled: false

# Each submission has one log in the registry, copied to the run's events. Capturing output besides
# would add processes that outlive a killed run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

run_queue:
  dequeue_interval_seconds: 1

concurrency:
  # Measurements wait in the queue rather than as processes. Guanaco sizes their pool by GUANACO_MAX_TEMPORARY.
  pools:
    granularity: run
  runs:
    # No overall limit, so that nothing that waits can keep a teardown or a deployment in the queue.
    max_concurrent_runs: -1
    tag_concurrency_limits:
      - key: dagster/backfill
        limit: 2

retention:
  sensor:
    purge_after_days:
      skipped: 1
      success: 30
      failure: 30
