"""Bitsets, contingency tables, information measures and independence tests."""
