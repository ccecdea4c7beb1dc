"""Predictive models on discretized columns."""
