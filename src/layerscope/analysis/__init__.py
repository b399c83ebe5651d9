"""Statistics, findings and comparisons: tables in, values out."""
