"""Each vendor's requests and events, read into what the gate needs to know."""
