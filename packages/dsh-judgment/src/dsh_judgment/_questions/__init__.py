"""Writing states and questions, and checking them before anything is sent."""
