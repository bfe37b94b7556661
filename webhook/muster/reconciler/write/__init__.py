"""Turns the core's actions into API writes."""
