"""Decides and paces. It reaches MongoDB and HTTP only through the objects that it is given."""
