"""The definitions of the built-in families."""
