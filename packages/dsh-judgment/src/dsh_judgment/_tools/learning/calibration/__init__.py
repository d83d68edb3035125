"""Measuring a judge on labelled rows. It advises, and never alters an answer."""
