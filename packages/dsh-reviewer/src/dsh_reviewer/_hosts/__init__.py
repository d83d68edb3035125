"""What the adapters share, and the hook for coding agents."""
