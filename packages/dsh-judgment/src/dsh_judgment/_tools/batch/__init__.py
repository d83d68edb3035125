"""Judging every row of a file, in runs that can stop and resume."""
