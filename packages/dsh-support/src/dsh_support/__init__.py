"""Private plumbing for the dsh packages. Nothing here is a public API."""
