"""Runs a bare model on its runtime, and measures the limits of a device."""
