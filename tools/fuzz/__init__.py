"""Fuzzers for every parser. docs/limits.md says how to run them."""
