"""Directories that sit at the top of the repository, and inside the package once it is built."""

from pathlib import Path


def bundled(name: str) -> Path:
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parents[1] / name
