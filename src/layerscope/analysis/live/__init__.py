"""Statistics of streams that are still arriving, in memory that does not grow with their length."""
