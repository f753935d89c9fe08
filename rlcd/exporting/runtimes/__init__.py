"""Exports for other runtimes, which have the open read-out and no learned heads or thresholds."""
