"""Bytes to structure: files, lines, prefixes, timestamps, tracebacks and steps."""
