"""The plain values that every layer shares: targets, results and safe text."""
