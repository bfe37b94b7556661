"""Answers questions about the state: why work waits, what the nodes have free, and what is planned."""
