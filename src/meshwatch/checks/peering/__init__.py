"""The naming and federation suite."""
