"""Steps saved against false stops, as SVG. It holds no text from users' files."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from stepguard.tuning.bounds import solved_needed

WIDTH, HEIGHT = 760, 480
LEFT, RIGHT, TOP, BOTTOM = 70, 730, 100, 420
TUNED, ALONE, CURRENT, INK, GRID = "#0b62b8", "#8a94a0", "#c2570c", "#1f2933", "#e3e7eb"
TICKS = (0, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)
# The classes let a page recolour the picture.
TUNED_LINE, TUNED_DOT, GRID_LINE = (
    'class="tuned" stroke-width="2"',
    f'class="point" fill="{TUNED}"',
    'class="grid"',
)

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
    return _dot(point, 8, f'fill="none" stroke="{TUNED}" {TUNED_LINE}')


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
                yield _line([(x, TOP), (x, BOTTOM)], GRID, GRID_LINE)
                yield _text(x, BOTTOM + 20, f"{tick * 100:g}%", 'text-anchor="middle"')
        for tenth in range(self.tenths + 1):
            _, y = self.at((0, tenth / 10))
            yield _line([(LEFT, y), (RIGHT, y)], GRID, GRID_LINE)
            yield _text(LEFT - 12, y + 4, f"{tenth * 10}%", 'text-anchor="end"')
        across = "False stops: share of solved runs stopped (square-root scale)"
        yield _text((LEFT + RIGHT) / 2, BOTTOM + 46, across, 'text-anchor="middle"')
        turned = 'text-anchor="middle" transform="rotate(-90)"'
        yield _text(-(TOP + BOTTOM) / 2, 20, "Steps of unsolved runs saved", turned)


def _legend(limit: str | None, has_tuned: bool, current: str) -> Iterator[str]:
    x, y = LEFT, 70
    if has_tuned:
        yield _line([(x, y), (x + 24, y)], TUNED, TUNED_LINE)
        yield _dot((x + 12, y), 3.5, TUNED_DOT)
        yield _text(x + 32, y + 4, "tuned, on held-out runs")
        x += 210
    if limit:
        yield _ring((x + 8, y))
        yield _text(x + 24, y + 4, f"tuned for {limit}")
        x += 155
    yield _line([(x, y), (x + 24, y)], ALONE, 'stroke-width="2"')
    yield _text(x + 32, y + 4, "StuckGuard alone")
    yield _diamond((x + 175, y))
    yield _text(x + 189, y + 4, current)


def why_no_curve(tally: Mapping[str, Any]) -> str | None:
    """Why the runs of this tally give no curve, if they give none."""
    if not tally["solved"] and not tally["unsolved"]:
        return "There is no curve, since no run has an outcome. Give outcomes with --outcomes FILE."
    if not tally["solved"]:
        return "There is no curve: false stops are measured on solved runs, and there are none."
    if not tally["unsolved_steps"]:
        return "There is no curve: savings are measured on the steps of unsolved runs, and there are none."
    return None


def svg(result: Mapping[str, Any], replayed: Mapping[str, Any] | None = None) -> str:
    """Draws what `tuning.search.tune` returns. The tally of a replay takes the place of its settings."""
    why = why_no_curve(result["current"])
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        f'height="{HEIGHT}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
        "<title>Steps saved against false stops</title>",
        f'<rect class="paper" width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
        _text(LEFT, 26, "Steps saved against false stops", 'class="title" font-size="17" font-weight="600"'),
        *([_text(LEFT, HEIGHT / 2, why)] if why else _plot(result, replayed)),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _plot(result: Mapping[str, Any], replayed: Mapping[str, Any] | None) -> Iterator[str]:
    rate, folds = result["max_false_stops"], result["folds"]
    solved, unsolved = result["current"]["solved"], result["current"]["unsolved"]
    # A fit with too few solved runs for its rate keeps the current settings, which says nothing of tuning.
    training_runs = solved - math.ceil(solved / folds)
    supported = [
        point for point in result["curve"] if solved_needed(point["max_false_stops"]) <= training_runs
    ]
    tuned = [_rates(point["held_out"]) for point in supported]
    chosen = _rates(result["held_out"]) if result["calibrated"] and not replayed else None
    current = _rates(replayed or result["current"])
    alone = [_rates(tally) for tally in result["stuck_guard"]]
    axes = _Axes([*tuned, chosen or current, current, (0 if replayed else rate, 0)])
    method = f"cross-validated in {folds} folds" if tuned else "too few solved ones for a tuned curve"
    yield f'<clipPath id="plot"><path d="M{LEFT - 2} {TOP}H{RIGHT}V{BOTTOM + 2}H{LEFT - 2}z"/></clipPath>'
    yield _text(LEFT, 45, f"{solved:,} solved and {unsolved:,} unsolved runs, {method}", 'fill="#59636e"')
    name = "replayed settings" if replayed else "current settings"
    yield from _legend(f"{rate * 100:g}%" if chosen else None, bool(tuned), name)
    yield from axes.draw()
    if not replayed:
        limit_x, _ = axes.at((rate, 0))
        yield _line([(limit_x, TOP), (limit_x, BOTTOM)], INK, 'class="rate" stroke-dasharray="4 4"')
        yield _text(limit_x - 6, BOTTOM - 8, "limit", 'text-anchor="end"')
    yield _line([axes.at(point) for point in alone], ALONE, 'stroke-width="2" clip-path="url(#plot)"')
    yield _line([axes.at(point) for point in tuned], TUNED, TUNED_LINE)
    yield from (_dot(axes.at(point), 3.5, TUNED_DOT) for point in tuned)
    if chosen:
        yield _ring(axes.at(chosen))
    yield _diamond(axes.at(current))
