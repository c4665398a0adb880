"""The core suite: what every mesh has."""
