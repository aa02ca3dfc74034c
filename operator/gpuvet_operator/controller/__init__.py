"""The running operator: watches, the work queue, the Lease, API writes and the HTTP server."""
