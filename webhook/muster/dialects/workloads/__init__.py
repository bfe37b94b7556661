"""What users submit. `kinds.py` has one row for each kind, and the files beside it have each operator's details."""
