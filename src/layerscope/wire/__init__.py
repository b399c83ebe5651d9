"""Bytes of the pipe to values and back. No I/O, standard library only, Python 3.8."""
