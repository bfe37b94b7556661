"""Where `make clients` puts each client."""

from pathlib import Path

_CLIENTS = Path(__file__).parents[2] / ".clients"
PATIENCE = 120


def program(client, name):
    return _CLIENTS / client / "bin" / name


def package(client, name):
    found = next((_CLIENTS / client).glob(f"lib/python*/site-packages/{name}"), None)
    assert found, f"{name} is not installed: run make clients"
    return found
