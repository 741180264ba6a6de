"""Reads the registry into the shapes that commands, the API and Dagster show."""
