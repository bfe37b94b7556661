"""Turns Kueue's objects into a `queues.yaml`, and says what does not carry over."""
