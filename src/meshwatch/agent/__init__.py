"""The built-in agent, adapter and resolver, and drivers for outside ones."""
