"""Model files. Each becomes a Trace whose layers have sizes and connections, but no times."""
