"""A column of whole numbers that answers questions about thousands of rows in a few dozen operations.

A set of rows is one Python integer, with a bit for each row. The column keeps such a set for each binary digit: the
rows whose number has a 1 there. This is known as a bit-sliced index.
"""

Rows = int


def first_of(rows: Rows) -> int:
    """Returns the number of the lowest row in the set."""
    return (rows & -rows).bit_length() - 1


class Column:
    __slots__ = ("_digits",)

    def __init__(self) -> None:
        self._digits: list[Rows] = []  # The most significant first.

    def put(self, row: int, value: int) -> None:
        """Sets the row's number, which must not be negative."""
        digits, bit = self._digits, 1 << row
        digits[:0] = [0] * (value.bit_length() - len(digits))
        for place, digit in enumerate(f"{value:0{len(digits)}b}" if digits else ""):
            if (digit == "1") != bool(digits[place] & bit):
                digits[place] ^= bit

    def at_most(self, value: int, among: Rows) -> Rows:
        if value < 0:
            return 0
        if value.bit_length() > len(self._digits):
            return among
        smaller, equal = 0, among
        for digit, rows in zip(f"{value:0{len(self._digits)}b}", self._digits, strict=False):
            if digit == "1":
                ones = equal & rows
                smaller, equal = smaller | (equal ^ ones), ones
            else:
                equal ^= equal & rows
            if not equal:
                break
        return smaller | equal

    def at_least(self, value: int, among: Rows) -> Rows:
        return among ^ self.at_most(value - 1, among)

    def least(self, among: Rows) -> Rows:
        """Returns those of the rows that have the smallest number."""
        for rows in self._digits:
            if not among & (among - 1):  # At most one row is left.
                break
            if zeros := among ^ (among & rows):
                among = zeros
        return among
