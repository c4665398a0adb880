"""The roll call of the operator's own agents. It reads nobody's messages."""
