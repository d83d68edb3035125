"""The engines behind the commands: batches, calibration, fitting, the console, MCP and dsh."""
