"""The run folder: private, append-only, versioned, and readable after a crash at any byte."""
