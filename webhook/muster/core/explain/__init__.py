"""The long answer to why work waits: its place in line, the figures, and whether it will preempt."""
