"""Counts to STEPS. When muster gives notice it saves its place and exits, and the next pod goes on from there."""

import os
import sys
import time
from pathlib import Path

STOPS_AT = Path(os.environ.get("STOPS_AT_FILE", "/etc/muster/stops-at"))
CHECKPOINT = Path(os.environ.get("CHECKPOINT_FILE", "/checkpoints/step"))
STEPS = int(os.environ.get("STEPS", "3600"))
SECONDS_PER_STEP = float(os.environ.get("SECONDS_PER_STEP", "1"))
UNFINISHED = 75  # Not 0, so that nothing can take this exit for a success.


def save(step: int) -> None:
    """Replaces the checkpoint in one move, so that a kill leaves the old one whole."""
    draft = CHECKPOINT.with_suffix(".new")
    draft.write_text(str(step))
    draft.replace(CHECKPOINT)


def main() -> int:
    step = int(CHECKPOINT.read_text()) if CHECKPOINT.exists() else 0
    print(f"starting at step {step}", flush=True)
    while step < STEPS:
        time.sleep(SECONDS_PER_STEP)  # The real work goes here.
        step += 1
        # The kubelet replaces the file, so it is opened anew each time. It is empty until there is notice.
        if step < STEPS and (stops_at := STOPS_AT.read_text().strip()):
            save(step)
            print(f"saved step {step}, because this pod stops at {stops_at}", flush=True)
            return UNFINISHED
    save(step)  # A pod that ends during a notice is run again, and then has nothing left to do.
    print(f"finished at step {step}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
