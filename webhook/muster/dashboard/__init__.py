"""`muster dashboard`: a read-only page on loopback."""
