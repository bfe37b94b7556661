"""What both roles look up: namespaces, classes and the queue file."""
