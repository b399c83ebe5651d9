"""Follows a run while it goes on, and shows it on a live screen."""
