"""Counts the resources that work has used over time, and keeps the counts in UsageReport objects."""
