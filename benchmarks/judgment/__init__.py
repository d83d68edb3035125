"""dsh-judgment beside the vendors' SDKs. Run `python -m benchmarks.judgment --help`."""
