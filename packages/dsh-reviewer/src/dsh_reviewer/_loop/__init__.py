"""Reviewing a turn, and sending the agent back until its answer is accepted."""
