"""What `muster doctor` reads of a whole cluster."""

from muster.views.in_force import tree_in_force
from muster.views.whole_cluster import read_cluster

__all__ = ["read_cluster", "tree_in_force"]
