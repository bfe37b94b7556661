"""Taking room back."""
