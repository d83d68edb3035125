"""Telling from its first words whether a reply is a refusal, language by language."""
