"""Reading a turn from any host's messages: its prompts, its evidence and its reply."""
