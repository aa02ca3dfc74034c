"""The Kubernetes operator. Nothing here is public Python API."""
