"""The attempts at one request, and what all the requests of one policy share."""
