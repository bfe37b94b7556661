"""The mutating and validating webhooks, and their certificates."""
