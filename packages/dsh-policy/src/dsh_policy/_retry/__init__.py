"""The attempts at one request, and the record of what was decided."""
