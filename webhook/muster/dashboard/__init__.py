"""`muster dashboard`: a read-only page, on loopback for one user or hosted for many."""
