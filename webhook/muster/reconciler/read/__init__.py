"""Watches into facts."""
