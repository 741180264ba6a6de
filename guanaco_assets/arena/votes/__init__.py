"""Reads votes in the forms in which people write them."""
