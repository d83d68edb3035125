"""What model vendors and gateways say, and what it means. No product keeps a list of its own."""
