"""Who goes next: fair order, reservations and the grant."""
