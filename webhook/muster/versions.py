"""The versions of Kubernetes that muster has been checked against. docs/operations.md shows the same table."""

from enum import StrEnum


class Evidence(StrEnum):
    SUITE = "the cluster tests were run on it"
    PART = "some of the cluster tests were run on it"
    BETWEEN = "it was not run, but the versions on both sides were"
    READ = "its source was read, but it was not run"


CHECKED = {  # By minor version.
    30: Evidence.SUITE,
    31: Evidence.BETWEEN,
    32: Evidence.PART,
    33: Evidence.BETWEEN,
    34: Evidence.SUITE,
    35: Evidence.PART,
    36: Evidence.PART,
    37: Evidence.READ,
}
OLDEST, NEWEST = min(CHECKED), max(CHECKED)
