"""Steps saved against false stops, as SVG. It holds no text from users' files."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

WIDTH, HEIGHT = 760, 480
LEFT, RIGHT, TOP, BOTTOM = 70, 730, 100, 420
TUNED, ALONE, CURRENT, INK, GRID = "#0b62b8", "#8a94a0", "#c2570c", "#1f2933", "#e3e7eb"
TICKS = (0, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)

Point = tuple[float, float]


def _rates(tally: Mapping[str, Any]) -> Point:
    return tally["false_stop_rate"], tally["saved_rate"] or 0.0


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{text}</text>'


def _line(points: list[Point], colour: str, attributes: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {attributes}/>'


def _dot(point: Point, radius: float, attributes: str) -> str:
    return f'<circle cx="{point[0]:.1f}" cy="{point[1]:.1f}" r="{radius}" {attributes}/>'


def _ring(point: Point) -> str:
    return _dot(point, 8, f'fill="none" stroke="{TUNED}" stroke-width="2"')


def _diamond(point: Point) -> str:
    return f'<path d="M{point[0]:.1f} {point[1] - 6:.1f}l6 6-6 6-6-6z" fill="{CURRENT}"/>'


class _Axes:
    """False stops are on a square-root scale, which spreads the low rates and still has a zero."""

    def __init__(self, points: list[Point]) -> None:
        self.most_false = next(tick for tick in TICKS[3:] if tick >= max(x for x, _ in points))
        self.tenths = min(10, math.floor(max(y for _, y in points) * 10 + 1.2))

    def at(self, point: Point) -> Point:
        across, up = math.sqrt(point[0] / self.most_false), point[1] * 10 / self.tenths
        return LEFT + across * (RIGHT - LEFT), BOTTOM - up * (BOTTOM - TOP)

    def draw(self) -> Iterator[str]:
        last = -math.inf
        for tick in TICKS[: TICKS.index(self.most_false) + 1]:
            x, _ = self.at((tick, 0))
            if x - last > 36:
                last = x
                yield _line([(x, TOP), (x, BOTTOM)], GRID)
                yield _text(x, BOTTOM + 20, f"{tick * 100:g}%", 'text-anchor="middle"')
        for tenth in range(self.tenths + 1):
            _, y = self.at((0, tenth / 10))
            yield _line([(LEFT, y), (RIGHT, y)], GRID)
            yield _text(LEFT - 12, y + 4, f"{tenth * 10}%", 'text-anchor="end"')
        across = "False stops: share of solved runs stopped (square-root scale)"
        yield _text((LEFT + RIGHT) / 2, BOTTOM + 46, across, 'text-anchor="middle"')
        turned = 'text-anchor="middle" transform="rotate(-90)"'
        yield _text(-(TOP + BOTTOM) / 2, 20, "Steps of unsolved runs saved", turned)


def _legend(limit: str) -> Iterator[str]:
    y = 70
    yield _line([(LEFT, y), (LEFT + 24, y)], TUNED, 'stroke-width="2"')
    yield _dot((LEFT + 12, y), 3.5, f'fill="{TUNED}"')
    yield _text(LEFT + 32, y + 4, "tuned, on held-out runs")
    yield _ring((LEFT + 218, y))
    yield _text(LEFT + 234, y + 4, f"tuned for {limit}")
    yield _line([(LEFT + 365, y), (LEFT + 389, y)], ALONE, 'stroke-width="2"')
    yield _text(LEFT + 397, y + 4, "StuckGuard alone")
    yield _diamond((LEFT + 540, y))
    yield _text(LEFT + 554, y + 4, "current settings")


def svg(result: Mapping[str, Any]) -> str:
    """Draws what `tuning.search.tune` returns."""
    rate, limit = result["max_false_stops"], f"{result['max_false_stops'] * 100:g}%"
    tuned = [_rates(point["held_out"]) for point in result["curve"]]
    chosen, current = _rates(result["held_out"]), _rates(result["current"])
    axes = _Axes([*tuned, chosen, current, (rate, 0)])
    alone = [axes.at(_rates(tally)) for tally in result["stuck_guard"]]
    limit_x, _ = axes.at((rate, 0))
    runs = f"{result['current']['solved']:,} solved and {result['current']['unsolved']:,} unsolved runs"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        f'height="{HEIGHT}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
        "<title>Steps saved against false stops</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
        f'<clipPath id="plot"><path d="M{LEFT - 2} {TOP}H{RIGHT}V{BOTTOM + 2}H{LEFT - 2}z"/></clipPath>',
        _text(LEFT, 26, "Steps saved against false stops", 'font-size="17" font-weight="600"'),
        _text(LEFT, 45, f"{runs}, cross-validated in {result['folds']} folds", 'fill="#59636e"'),
        *_legend(limit),
        *axes.draw(),
        _line([(limit_x, TOP), (limit_x, BOTTOM)], INK, 'stroke-dasharray="4 4"'),
        _text(limit_x - 6, BOTTOM - 8, "limit", 'text-anchor="end"'),
        _line(alone, ALONE, 'stroke-width="2" clip-path="url(#plot)"'),
        _line([axes.at(point) for point in tuned], TUNED, 'stroke-width="2"'),
        *(_dot(axes.at(point), 3.5, f'fill="{TUNED}"') for point in tuned),
        _ring(axes.at(chosen)),
        _diamond(axes.at(current)),
        "</svg>\n",
    ]
    return "\n".join(parts)
