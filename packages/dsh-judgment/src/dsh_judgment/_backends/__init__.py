"""What answers a checked request: a server by its protocol, or a model in this process."""
