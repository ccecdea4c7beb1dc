"""The clients of a cluster: publishing columns, subscribing to results and querying jobs."""
