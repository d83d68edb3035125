"""The engines behind the commands: batches, calibration, the console and the MCP server."""
