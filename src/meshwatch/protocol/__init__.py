"""The protocol's rules, free of I/O."""
