"""From battles to ratings, win rates and the frontier of quality against cost."""
