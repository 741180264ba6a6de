"""Takes a submission from its source to an endpoint that passed the stress check."""
