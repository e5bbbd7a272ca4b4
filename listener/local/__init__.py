"""A MongoDB on this machine, and the demo that uses it."""
