"""Witnesses: things put on the mesh before a deploy, and read back after it."""
