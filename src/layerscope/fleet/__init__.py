"""Summarises a fleet's captures and logs into one Parquet data set."""
