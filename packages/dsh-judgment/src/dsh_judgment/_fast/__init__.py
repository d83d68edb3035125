"""The senders behind `transport = "fast"`. respx cannot see them, so none is ever a default."""
