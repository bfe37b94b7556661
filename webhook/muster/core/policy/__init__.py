"""The scheduling rules, and nothing else.

Each function here reads the state and returns what it has decided. `core/apply.py` carries that out. Nothing here knows
what is due, what was found earlier, or how long a decision has taken.
"""
