"""The time limit that a reason suggests to work that a reservation or a booking keeps back."""

from muster.core.values.reasons import BehindStarving, Booked, Reason

# Rounding keeps the message the same for a while, which saves writes.
_ROUND_LIMITS = (
    *(1, 2, 3, 5, 10, 15, 20, 30, 45),
    *(60 * minutes for minutes in (1, 2, 3, 5, 10, 15, 20, 30, 45, 60, 90)),
    *(3600 * hours for hours in (2, 3, 4, 6, 8, 12, 18, 24, 36, 48, 72, 120, 168, 336, 720)),
)


def limit_to_pass(reported: Reason | None, window: float) -> float | None:
    """Returns a round time limit that fits the window. It keeps the one reported last while that is near enough."""
    if (
        isinstance(reported, BehindStarving | Booked)
        and reported.limit
        and reported.limit < window < 3 * reported.limit
    ):
        return reported.limit
    return max((limit for limit in _ROUND_LIMITS if limit < window), default=None)
