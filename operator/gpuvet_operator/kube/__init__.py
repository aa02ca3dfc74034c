"""Access to the API server, and caches of what it holds."""
