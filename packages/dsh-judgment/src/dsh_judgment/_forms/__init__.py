"""The caller's class in, that class out."""
