"""Turns watched objects into the core's facts."""
