"""The entry points: a transport, a guard around a stream, a proxy and the harness's plugin."""
