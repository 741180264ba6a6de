"""Keeps quantized weights in a folder or an S3 bucket."""
