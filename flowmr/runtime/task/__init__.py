"""One task: its spec, its state, and the flow of its records."""
