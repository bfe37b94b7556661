"""One gang's life: asks, seats, hand-over, repair and eviction."""
