"""One module for each command, named after it.

A module's docstring is its help: a one-line summary, then a description with examples. It defines
`configure(parser)` and `run(args) -> int`, and imports anything heavy inside `run`.
"""
