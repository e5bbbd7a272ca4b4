"""Makes a request from an order, and sends it."""
