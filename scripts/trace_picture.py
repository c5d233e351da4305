#!/usr/bin/env python3
"""trace_picture.py TRACE [FROM TO]: draws a goro trace, or the microseconds given, as SVG."""

import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Event = dict[str, Any]

WIDTH, MARGIN, TOP, ROW, BAR = 900, 40, 36, 64, 26
COLOURS = ["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#edc948", "#9c755f"]


def draw(events: list[Event], start: float, end: float) -> Iterator[str]:
    runs = [e for e in events if e.get("cat") == "run" and start - e["dur"] < e["ts"] < end]
    tracks = sorted({(e["pid"], e["tid"]) for e in events})
    names = list(dict.fromkeys(run["name"] for run in runs))
    legend = TOP + ROW * len(tracks)
    height = legend + 20 * (len(names) // 3 + 1)

    def x(time: float) -> float:
        share = (min(max(time, start), end) - start) / (end - start)
        return round(MARGIN + share * (WIDTH - 2 * MARGIN), 1)

    def y(event: Event) -> int:
        return TOP + ROW * tracks.index((event["pid"], event["tid"]))

    def box(left: float, top: float, width: float, tall: float, name: str) -> str:
        fill = COLOURS[names.index(name) % len(COLOURS)]
        return f'<rect x="{left}" y="{top}" width="{width:.1f}" height="{tall}" fill="{fill}"/>'

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        '<marker id="tip" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="7" markerHeight="7" '
        'orient="auto"><path d="M0 0L6 3L0 6z"/></marker>'
    )
    for step in range(6):
        time = start + (end - start) * step / 5
        yield f'<path d="M{x(time)} 22V{legend - 12}" stroke="#ddd"/>'
        yield f'<text x="{x(time)}" y="16" text-anchor="middle">{time:.0f} µs</text>'
    for row, (_, thread) in enumerate(tracks):
        yield f'<text x="8" y="{TOP + ROW * row + 17}">P{thread % 10_000}</text>'
    for run in runs:
        width = max(x(run["ts"] + run["dur"]) - x(run["ts"]) - 1, 1.5)
        yield box(x(run["ts"]), y(run), width, BAR, run["name"])

    wakes = {e["id"]: e for e in events if e["ph"] == "s" and e["ts"] >= start}
    for woken in events:
        if woken["ph"] == "f" and woken["ts"] <= end and (waker := wakes.get(woken["id"])):
            tail, head = x(waker["ts"]), x(woken["ts"])
            top, bottom = y(waker) + BAR * (y(woken) >= y(waker)), y(woken) + BAR * (
                y(woken) <= y(waker)
            )
            bend = (top + bottom) / 2 + 24 * (top == bottom)
            path = f"M{tail} {top}Q{(tail + head) / 2:.1f} {bend} {head} {bottom}"
            yield f'<path d="{path}" fill="none" stroke="#333" marker-end="url(#tip)"/>'
    for index, name in enumerate(names):
        left, top = MARGIN + index % 3 * 280, legend + index // 3 * 20
        yield box(left, top, 12, 12, name)
        yield f'<text x="{left + 18}" y="{top + 10}">{escape(name)}</text>'
    yield "</svg>"


def main(arguments: list[str]) -> None:
    if len(arguments) not in (1, 3):
        sys.exit(__doc__)
    events = [
        e for e in json.loads(Path(arguments[0]).read_bytes())["traceEvents"] if e["ph"] != "M"
    ]
    times = [e["ts"] + e.get("dur", 0) for e in events] + [e["ts"] for e in events]
    start, end = map(float, arguments[1:] or (min(times, default=0), max(times, default=0)))
    if start >= end:
        sys.exit("there is no time to draw: the trace is empty, or FROM is not before TO")
    print("\n".join(draw(events, start, end)))


if __name__ == "__main__":
    main(sys.argv[1:])
