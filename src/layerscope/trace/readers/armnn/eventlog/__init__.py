"""Reads the JSON of Arm NN's event profiler (`ExecuteNetwork -e`, `IProfiler::Print`)."""
