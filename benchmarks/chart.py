"""A bar chart as SVG, with a panel for each figure."""

_NAMES, _PANEL, _ROW = 160, 230, 26


def rounded(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _length(value):
    """A figure that is missing comes as text, and has no bar."""
    return 0 if isinstance(value, str) else value


def bars(rows, headings):
    parts = [f'<text x="8" y="{48 + _ROW * row}">{name}</text>' for row, name in enumerate(rows)]
    for column, heading in enumerate(headings):
        left, most = _NAMES + _PANEL * column, max(_length(figures[heading]) for figures in rows.values()) or 1
        parts.append(f'<text x="{left}" y="20" font-weight="bold">{heading}</text>')
        for row, (name, figures) in enumerate(rows.items()):
            top, width = 34 + _ROW * row, (_PANEL - 75) * _length(figures[heading]) / most
            colour = "#2f7d6d" if name.startswith("muster") else "#aab2bd"
            parts.append(f'<rect x="{left}" y="{top}" width="{width:.1f}" height="18" fill="{colour}"/>')
            parts.append(f'<text x="{left + width + 6:.1f}" y="{top + 14}">{rounded(figures[heading])}</text>')
    size = f'width="{_NAMES + _PANEL * len(headings)}" height="{40 + _ROW * len(rows)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>\n'
    )
