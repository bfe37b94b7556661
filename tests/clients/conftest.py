from tests.cluster.conftest import box, lab  # noqa: F401
