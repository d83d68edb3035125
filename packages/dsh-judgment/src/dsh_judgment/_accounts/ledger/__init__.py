"""The ledger: one row before each request is sent, and one after, whatever the outcome."""
