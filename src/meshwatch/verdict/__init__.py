"""Facts in, verdict and incidents out. Nothing here does I/O or reads a clock."""
