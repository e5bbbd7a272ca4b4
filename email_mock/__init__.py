"""A stand-in for an email service, which refuses some requests at random."""
