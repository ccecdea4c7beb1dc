"""Conversion of the caller's tables and target to blocks of columns, and quantile binning."""
