"""Starts a job on its nodes and watches it: one coordinator, and one agent a node."""
