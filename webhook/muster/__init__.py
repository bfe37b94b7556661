"""Gangs, hierarchical queues and preemption for the stock kube-scheduler."""

from muster import compat

compat.install()
