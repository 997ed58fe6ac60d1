"""Holds the launcher that ttft recognizes by its module's name."""
