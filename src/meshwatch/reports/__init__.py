"""Results as text, JSON, JUnit and metrics."""
