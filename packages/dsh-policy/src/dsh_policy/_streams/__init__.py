"""Holding, reading and delivering the chunks of one attempt."""
