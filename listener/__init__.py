"""Turns a MongoDB change into a reliable HTTP call."""
