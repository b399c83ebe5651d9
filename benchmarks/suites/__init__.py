"""One module for each suite. Its `run(scratch, quick)` yields `Result`s."""
