"""The pieces of the task manager, which `parts/tasks.py` puts together."""
