"""What each product did, for whom and at what cost: recorded, added up and printed alike."""
