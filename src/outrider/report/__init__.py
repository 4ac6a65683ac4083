"""Verdicts and timelines as text, JSON, HTML and traces."""
