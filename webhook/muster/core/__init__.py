"""Every decision muster makes. No I/O and no clock: facts go into a `Cluster`, and `decide` returns actions."""
