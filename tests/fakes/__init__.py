"""Mock servers and devices for ttft to trace."""
