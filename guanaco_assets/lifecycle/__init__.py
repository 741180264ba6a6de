"""What Guanaco does to a submission, as plain functions. The asset graph decides their order."""
