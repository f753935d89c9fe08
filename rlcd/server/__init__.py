"""The System One HTTP server."""
