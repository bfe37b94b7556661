"""Events in, the core decides, API writes out."""
