"""The listener beside hand-written loops, on one server. `make bench` runs it."""
