"""The measurements of a served model: stress check, latency table and family-friendly score."""
