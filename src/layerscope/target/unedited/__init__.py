"""Profiles a Python program that knows nothing of layerscope. `layerscope record` sends this code along."""
