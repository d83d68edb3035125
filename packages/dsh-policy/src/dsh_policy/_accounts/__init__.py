"""The record of decisions: the journal, its totals, and `policy.log`."""
