"""The three ways in: a transport, a guard round a stream, and a proxy."""
