"""Strategies that spoil a valid document in a few places, which reaches further into a parser than random text does."""

import copy
import os

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st

RUNS, SEED = int(os.environ.get("MUSTER_FUZZ_RUNS", "150")), int(os.environ.get("MUSTER_SEED", "0"))
NUMBERS = st.sampled_from([0, -1, 1, 3, 20_001, 2**31, 2**63 - 1, -(2**63), 2**64, 10**30, 0.5, 1e308, -1e308])
WORDS = st.sampled_from(
    [
        *(
            "",
            " ",
            "0",
            "-1",
            "1e102",
            "1e-400",
            "9" * 30,
            "9" * 500,
            "nan",
            "inf",
            "1.5",
            "1Ei",
            "1m",
            "\u0663",
            "\u00b2",
        ),
        *(
            "true",
            "null",
            "[]",
            "{}",
            "[{}]",
            "[" * 1500,
            "*",
            "..",
            "a/../b",
            "a.b",
            "root",
            "root.",
            "%2e",
            "x" * 300,
        ),
        *(
            "\x1b[2J",
            "\x00",
            "\n",
            "\u202e",
            "=1+1",
            "${a}",
            "\\ud800",
            "(a",
            "(?=a)",
            "0000-01-01T00:00:00Z",
            "1000000h",
        ),
        *("In", "Gt", "Exists", "Always", "Succeeded", "executor", "driver", "Job", "StatefulSet", "pods", "cpu"),
    ]
)
TEXT = WORDS | st.text(max_size=8)
_VALUES = st.one_of(NUMBERS, TEXT, st.sampled_from([None, True, [], {}, [None], {"": ""}]))


def fuzzed(test):
    phases = [Phase.generate, *[Phase.shrink] * ("MUSTER_SHRINK" in os.environ)]
    quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    return seed(SEED)(settings(max_examples=RUNS, phases=phases, **quiet)(test))


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in list(keys):
        yield value, key
        yield from _places(value[key])


@st.composite
def spoilt(draw, *documents):
    document, rng = copy.deepcopy(draw(st.sampled_from(documents))), draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        if not (places := list(_places(document))):
            break
        (holder, key), how = rng.choice(places), rng.random()
        if how < 0.6 and isinstance(holder[key], str | int | float):  # Another type would mostly end at the decoder.
            holder[key] = draw(TEXT if isinstance(holder[key], str) else NUMBERS)
        elif how < 0.7:
            holder[key] = copy.deepcopy(draw(_VALUES))
        elif how < 0.85:
            del holder[key]
        elif isinstance(holder, list):
            holder.append(copy.deepcopy(holder[key]))
        else:
            holder[draw(TEXT)] = holder.pop(key)
    return document


@st.composite
def mistyped(draw, *texts):
    text, rng = draw(st.sampled_from(texts)), draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        start = rng.randint(0, len(text))
        text = text[:start] + draw(TEXT | st.sampled_from(',;:"\t\r-&*#')) + text[start + rng.choice([0, 1, 3]) :]
    return text
