"""The same job in each framework. `create_job` returns a function that runs it once."""
