"""The Trace tables, and one reader for each input format."""
