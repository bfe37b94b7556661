"""Users' text, as it leaves muster for a terminal or for a message that kubectl prints."""

import json


def printable(text: object) -> str:
    """Returns one line, with each line break, control character and direction mark escaped, as in `\\n`."""
    line = str(text)
    return line if line.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def printable_json(document: str) -> str:
    """Returns the same JSON, with escapes for the characters that JSON allows in a string and a terminal acts on."""
    return "\n".join(
        line if line.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
        for line in document.split("\n")
    )


def counted(count: int, noun: str) -> str:
    """Returns "1 pod" or "2 pods"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
