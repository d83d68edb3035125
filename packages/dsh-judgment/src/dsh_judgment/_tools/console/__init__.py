"""The local page that edits the settings, stores keys and shows the ledger."""
