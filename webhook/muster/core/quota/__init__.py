"""Queues: the tree, the placement rules and the accounts."""
