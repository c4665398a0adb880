"""The specification as data: its rules and its sections."""
