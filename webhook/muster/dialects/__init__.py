"""Translates what users wrote into the core's types."""
