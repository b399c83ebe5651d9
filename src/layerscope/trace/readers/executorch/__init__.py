"""The profiles of ExecuTorch."""
