"""A real control plane on loopback with simulated nodes, for the demo and the tests."""
