"""Spans to a critical path, gaps, stragglers and comparisons."""
