"""Runs one check: prerequisites, leases, the deadline, the outcome and clean-up."""
