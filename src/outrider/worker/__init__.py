"""What runs inside the job: standard library only, Python 3.9 or later."""
