"""Actions into writes."""
