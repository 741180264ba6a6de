"""Reads a model's files, on the hub, in a folder or in S3."""
