"""The edges: watches, the queue, API writes and the HTTP server."""
