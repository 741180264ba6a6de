"""What is measured of a served model: its latency, its replies, and what judges make of them."""
