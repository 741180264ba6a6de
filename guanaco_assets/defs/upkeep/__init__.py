"""Looks after Dagster's runs, history and pool. Only this folder uses Dagster's private modules and tables."""
