"""The traces of torch.profiler."""
