"""`queues.yaml`, in YuniKorn's format."""
