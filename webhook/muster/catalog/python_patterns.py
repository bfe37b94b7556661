"""Matches the patterns that only Python's `re` accepts, which a queue file stored by the first release may have.
Where RE2 is not installed, it matches the others too.

`re` itself does the matching, so that such a pattern means what it always did. But `re` backtracks, and can take years
over one name. It has no timeout, and only a signal interrupts it, so this module works in the main thread alone.
"""

import re
import signal
from functools import lru_cache

# A match is given up after several ticks of CPU time. A long pause that is not its fault, such as a garbage
# collection, counts as one tick.
_TICK_SECONDS = 0.005
_TICKS_ALLOWED = 5


@lru_cache(maxsize=4096)
def search(pattern: str, names: tuple[str, ...]) -> bool | None:
    """Returns whether the pattern is found in any of the names, or None if that takes too long to tell."""
    compiled = re.compile(pattern)
    if not hasattr(signal, "setitimer"):  # On Windows no server runs, and a command can be stopped with Ctrl-C.
        return any(map(compiled.search, names))
    ticks, is_matching = 0, True

    def on_tick(*_: object) -> None:
        nonlocal ticks, is_matching
        ticks += 1
        if is_matching and ticks >= _TICKS_ALLOWED:
            is_matching = False
            raise TimeoutError

    signal.signal(signal.SIGVTALRM, on_tick)  # It stays, since a tick that comes late would end the process.
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, _TICK_SECONDS)
        found = any(map(compiled.search, names))
        is_matching = False
        return found
    except TimeoutError:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
