"""CWL workflows: cwltool reads the language; the executor, reuse and reporting are ours."""
