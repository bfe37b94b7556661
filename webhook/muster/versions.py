"""The versions of Kubernetes that muster has been checked against. docs/operations.md shows the same table."""

from enum import StrEnum


class Evidence(StrEnum):
    SUITE = "the cluster tests were run"
    PART = "some of the cluster tests were run"
    BETWEEN = "not run, but the versions on both sides were"
    READ = "not run, but the source was read"


CHECKED = {  # By minor version.
    30: Evidence.SUITE,
    31: Evidence.BETWEEN,
    32: Evidence.PART,
    33: Evidence.BETWEEN,
    34: Evidence.SUITE,
    35: Evidence.SUITE,
    36: Evidence.SUITE,
    37: Evidence.READ,
}
OLDEST, NEWEST = min(CHECKED), max(CHECKED)


def by_evidence() -> dict[Evidence, str]:
    """Returns the rows of the table: each kind of evidence, and a list of the versions that have it."""
    rows = {each: ", ".join(f"1.{minor}" for minor in CHECKED if CHECKED[minor] is each) for each in Evidence}
    return {evidence: versions for evidence, versions in rows.items() if versions}
