"""One module for each way to run a model. Each defines `run(task, status) -> PassOutcome`."""
