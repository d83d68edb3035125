"""Judges that wrap any judge to save, repeat or pass on its requests."""
