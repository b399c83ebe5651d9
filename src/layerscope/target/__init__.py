"""The profiled end of the pipe. Standard library only."""
