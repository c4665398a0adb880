"""Mutants of the lab's answers, to find the defects that no check's author thought of."""
