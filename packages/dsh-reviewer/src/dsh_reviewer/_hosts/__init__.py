"""What the adapters for frameworks and harnesses share."""
