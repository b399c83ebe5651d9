"""Reads captures of the pipe."""
