"""The reconciler: it gives watch events to the core, and writes the core's decisions to the API server."""
