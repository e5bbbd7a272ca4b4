"""What the suites share: a shop, an email service that keeps a ledger, and waiting."""
