"""What a review found, and the history that keeps it."""
