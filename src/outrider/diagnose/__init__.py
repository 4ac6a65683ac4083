"""Logs and runs to a verdict."""
