"""The state machines of jobs and partitions, without I/O."""
