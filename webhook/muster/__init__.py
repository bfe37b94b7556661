"""Gangs, hierarchical queues and preemption for the stock kube-scheduler."""
