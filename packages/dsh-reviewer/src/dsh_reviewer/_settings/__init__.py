"""The reviewer's settings, and the providers that they can name."""
