"""The throughput ratios as a bar chart, in colours that suit light and dark pages."""

from html import escape

from .results import Result, Unit

WIDTH = 900
BARS_LEFT = 470
BARS_WIDTH = 360
LINE_HEIGHT = 24
INK = "#7a828c"
MET = "#2f8fdd"
MISSED = "#d9772b"


def svg(results: list[Result]) -> str:
    ratios = [result for result in results if result.unit is Unit.RATIO]
    bounds = [result.target.bound for result in ratios if result.target]
    scale = BARS_WIDTH / max([1.0, *bounds, *(result.value for result in ratios)])
    bottom = LINE_HEIGHT * (len(ratios) + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + LINE_HEIGHT}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
        "<title>Throughput of tagcache as a ratio</title>",
        f'<text x="{WIDTH - 10}" y="14" text-anchor="end">'
        "Longer is faster. A tick marks the target; an orange bar misses it.</text>",
        *(bar(result, LINE_HEIGHT * line, scale) for line, result in enumerate(ratios, 1)),
        f'<path d="M{BARS_LEFT + scale:.1f} {LINE_HEIGHT}V{bottom}" stroke="{INK}" stroke-dasharray="2 3"/>',
        f'<text x="{BARS_LEFT + scale:.1f}" y="{bottom + 14}" text-anchor="middle">1×</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def bar(result: Result, top: int, scale: float) -> str:
    length = result.value * scale
    target = result.target.bound * scale if result.target else 0
    label = escape(f"{result.work}, {result.measure}")
    tick = f'<path d="M{BARS_LEFT + target:.1f} {top + 1}v22" stroke="{INK}" stroke-width="2"/>'
    return (
        f'<text x="{BARS_LEFT - 10}" y="{top + 16}" text-anchor="end">{label}</text>'
        f'<rect x="{BARS_LEFT}" y="{top + 4}" width="{length:.1f}" height="16" '
        f'fill="{MISSED if result.missed else MET}"/>{tick if result.target else ""}'
        f'<text x="{BARS_LEFT + max(length, target, scale) + 6:.1f}" y="{top + 16}">'
        f"{result.unit.show(result.value)}</text>"
    )
