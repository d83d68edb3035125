"""What is counted and recorded for each call: quotas, the ledger and telemetry."""
