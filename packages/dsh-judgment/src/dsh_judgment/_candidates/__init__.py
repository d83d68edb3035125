"""Judging many items, or choosing among many options, in few requests to any judge."""
