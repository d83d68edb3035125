"""The clients, and the life of one call from its route to its result."""
