"""NATS and HTTP clients and child processes. Every byte of a check passes one tap."""
