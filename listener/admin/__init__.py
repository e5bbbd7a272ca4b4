"""For the operator: status, look-ups and actions, and the server that offers them."""
