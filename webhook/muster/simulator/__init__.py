"""`muster simulate`: the reconciler's own `decide`, in virtual time."""
