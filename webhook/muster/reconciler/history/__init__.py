"""Follows each job from its submission to its end, and keeps that in the JobHistory objects of its namespace."""
