"""Checks: programs that verify a reply, with no model."""
