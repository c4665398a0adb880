"""Scheduling, the event stream and the rollout verdict."""
