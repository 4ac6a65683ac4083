"""Jobs that Spark or Dask hosts: commands, functions, their data, and inference."""
