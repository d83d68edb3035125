"""The ways in: a transport, a guard round a stream, a proxy and the harness's plugin."""
