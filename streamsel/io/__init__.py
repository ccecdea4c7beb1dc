"""File readers and writers. Nothing here depends on the command line."""
