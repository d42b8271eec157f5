"""The one record of what happened: events, blobs, and the ledger that admits calls."""
