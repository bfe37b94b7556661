"""Putting muster on a cluster, and taking it off."""
