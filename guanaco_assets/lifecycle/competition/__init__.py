"""Votes, the leaderboard, and retiring the models that lose."""
