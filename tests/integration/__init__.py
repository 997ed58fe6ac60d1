"""Tests that drive the real ttft binary."""
