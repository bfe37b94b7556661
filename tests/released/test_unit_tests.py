"""The release's own unit tests, as history has them, pass against the current source."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import muster
from tests.released import release

pytestmark = pytest.mark.slow

_RUN = """
import sys, pytest
from pathlib import Path

code = pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider", "tests/unit"])
for package, home in (("muster", sys.argv[1]), ("tests", Path.cwd())):
    files = [getattr(each, "__file__", None) for name, each in sys.modules.items() if name.split(".")[0] == package]
    strays = [file for file in files if file and not Path(file).resolve().is_relative_to(home)]
    assert files and not strays, f"{package} was not imported from {home}: {strays}"
sys.exit(code)
"""


def test_the_released_unit_tests_pass(tmp_path):
    source = Path(muster.__file__).resolve().parent
    assert source.is_relative_to(release.ROOT) and not source.is_relative_to(Path(sys.prefix).resolve()), (
        f"the muster in {source} is not this checkout's source"
    )
    release.extract(tmp_path, "tests", "pyproject.toml")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env["PYTHONPATH"] = str(source.parent)
    done = subprocess.run([sys.executable, "-c", _RUN, source], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-10_000:] + done.stderr[-2_000:]
