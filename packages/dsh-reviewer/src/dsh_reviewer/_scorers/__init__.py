"""The ways to score a turn: a chat model, a function or a judge."""
