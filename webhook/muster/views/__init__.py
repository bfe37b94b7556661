"""What the commands and the dashboard read from a cluster."""
