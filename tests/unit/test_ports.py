"""The sandbox's choice of ports."""

from muster.sandbox import processes


def test_a_port_is_not_chosen_twice_before_its_server_listens(monkeypatch):
    monkeypatch.setattr(processes, "_PORTS", range(14000, 14060))
    assert len({processes.free_port() for _ in range(40)}) == 40
