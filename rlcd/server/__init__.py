"""The HTTP server, which speaks System One and OpenAI's decisions protocol."""
