"""Checks ttft on this machine's GPU against CUDA events and torch.profiler: make gpu-check."""
