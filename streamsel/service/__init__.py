"""The worker and the ranker, with their settings, metrics and health checks."""
