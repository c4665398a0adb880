"""Every output format: text, JSON, JUnit, Markdown, HTML and metrics."""
