"""Starts Dagster's servers, runs and backfills for the commands. Nothing here defines an asset or a job."""
