"""What meshwatch keeps on disk."""
