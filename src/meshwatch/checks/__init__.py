"""The conformance checks and the context they run in."""
