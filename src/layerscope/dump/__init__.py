"""Packets and records as lines of text or JSON, written while the capture is read."""
