"""`muster doctor`: looks for faults in an installation, and gives the fix for each."""
