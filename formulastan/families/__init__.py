"""Response families. Each combines links, a response type and a likelihood; see `builtin`."""
