"""The receiving end of the pipe. Standard library only, Python 3.8."""
