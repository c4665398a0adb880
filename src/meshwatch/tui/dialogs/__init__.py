"""Questions that the view asks before it acts."""
