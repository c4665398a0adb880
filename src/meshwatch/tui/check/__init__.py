"""One check, opened: its steps, its envelopes, what changed and its history."""
