"""Reads a stream of the pipe while it arrives, in bounded memory."""
