"""Nodes: who holds which room, and where new work fits."""
