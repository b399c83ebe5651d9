"""Arm NN: captures of the pipe, and event logs."""
