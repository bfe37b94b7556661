"""Saves work: skips the turns whose verdict is known, and keeps what the policy would otherwise work out again."""
