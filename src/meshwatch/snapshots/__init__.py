"""Wire snapshots: what a check's exchange looks like once all that varies is taken out."""
