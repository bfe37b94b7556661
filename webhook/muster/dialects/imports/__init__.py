"""Turns other schedulers' queue objects into a `queues.yaml`, for `muster import`."""
