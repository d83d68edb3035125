"""Other makers' programs, really run, against scripted models on loopback."""
