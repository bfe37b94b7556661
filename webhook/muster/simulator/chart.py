"""Usage over time as an SVG: a panel for each run and resource, with the queues stacked."""

from collections.abc import Iterator, Mapping
from html import escape

from muster.simulator.result import Result

_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#edc948", "#9c755f")
_OTHERS = "#bab0ac"
_LEFT, _WIDTH, _HEIGHT, _PANEL, _STEPS = 50, 640, 140, 200, 320


def clock(seconds: float) -> str:
    """Writes a duration in its two largest units. Hours count up to 72, so that short runs need no days."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 72:
        parts = (hours // 24, "d"), (hours % 24, "h")
    else:
        parts = ((hours, "h"), (minutes, "m")) if hours else ((minutes, "m"), (rest, "s"))
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def chart(runs: Mapping[str, Result]) -> str:
    panels = [(title, result, resource) for title, result in runs.items() for resource in result.resources]
    paths = {path for result in runs.values() for path in result.queues}
    ranked = sorted(paths, key=lambda path: (-sum(r.mean_part(path, name) for _, r, name in panels), path))
    colours = dict(zip(ranked, _COLOURS, strict=False))
    legend = {**colours, **({"other queues": _OTHERS} if len(ranked) > len(colours) else {})}
    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    for row, (name, colour) in enumerate(legend.items()):
        parts.append(f'<rect x="{_LEFT + _WIDTH + 20}" y="{30 + 20 * row}" width="12" height="12" fill="{colour}"/>')
        parts.append(_text(_LEFT + _WIDTH + 38, 40 + 20 * row, name))
    for row, (title, result, resource) in enumerate(panels):
        body = "".join(_panel(result, resource, colours))
        heading = _text(0, -10, f"{resource}, with {title}")
        parts.append(f'<g transform="translate({_LEFT} {30 + _PANEL * row})">{heading}{body}</g>')
    size = f'width="{_LEFT + _WIDTH + 280}" height="{max(_PANEL * len(panels), _PANEL) + 10}"'
    font = 'font-family="sans-serif" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(parts)}</svg>\n'


def _panel(result: Result, resource: str, colours: Mapping[str, str]) -> Iterator[str]:
    step = result.seconds / _STEPS

    def series(path: str) -> list[float]:
        return [result.mean_part(path, resource, n * step, (n + 1) * step) for n in range(_STEPS)]

    top, layers = [0.0] * _STEPS, []
    for path, colour in colours.items():
        top = [below + own for below, own in zip(top, series(path), strict=True)]
        layers.append((top, colour))
    for heights, colour in reversed([*layers, (series("root"), _OTHERS)]):
        outline = "".join(f"V{_HEIGHT * (1 - part):.1f}h{_WIDTH / _STEPS:g}" for part in heights)
        yield f'<path d="M0 {_HEIGHT}{outline}V{_HEIGHT}z" fill="{colour}"/>'
    yield f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#999"/>'
    for part in (0, 0.5, 1):
        yield _text(-6, _HEIGHT * (1 - part) + 4, f"{part:.0%}", "end")
    for quarter in range(5):
        yield _text(_WIDTH * quarter / 4, _HEIGHT + 16, clock(result.seconds * quarter / 4), "middle")


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    shown = escape("".join(filter(str.isprintable, text)))
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{shown}</text>'
