"""From what a backend claims to a validated result, and to JSON and back."""
