"""The coordinator owns each job's life and serves the API. It never reads a data set."""
