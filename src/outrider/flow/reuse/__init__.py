"""Finished jobs, kept by content. Nothing here needs the `cwl` extra."""
