"""What a check's context is made of: the session, connections, steps and holdings."""
