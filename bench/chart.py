#!/usr/bin/env python3
"""Draws docs/performance.svg from the yardstick's table in docs/performance.md."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
ROW = re.compile(r"\| `(\w+)` \|(?:[^|]*\|){3} ([\d.]+) \|(?:[^|]*\|){3} ([\d.]+) \|")
LEFT, TOP, ROW_HEIGHT, DOUBLING = 150, 50, 30, 70
COLOURS = {"one P": "#1b6ca8", "two Ps": "#e8871e"}


def x_of(ratio: float) -> int:
    return round(LEFT + DOUBLING * math.log2(ratio))


def text(x: int, y: int, words: str, anchor: str = "start", colour: str = "#222") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def main() -> None:
    section = (DOCS / "performance.md").read_text().split("\n## ")[1]
    rows = ROW.findall(section)
    bottom = TOP + ROW_HEIGHT * len(rows)
    parts = [text(10, 18, "The faster of Go and Tokio, divided by goro")]
    for index, (name, colour) in enumerate(COLOURS.items()):
        parts.append(text(560 + 60 * index, 18, name, colour=colour))
    for ratio in (2**power for power in range(8)):
        x = x_of(ratio)
        parts.append(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="#ccc"/>')
        parts.append(text(x, TOP - 10, f"{ratio}×", "middle"))
    for row, (workload, *ratios) in enumerate(rows):
        y = TOP + ROW_HEIGHT * row
        parts.append(text(10, y + 16, workload))
        for index, (figure, colour) in enumerate(zip(ratios, COLOURS.values())):
            end, middle = x_of(float(figure)), y + 6 + 12 * index
            parts.append(f'<path d="M{LEFT} {middle}H{end}" stroke="{colour}" stroke-width="10"/>')
            parts.append(text(max(end, LEFT) + 4, middle + 4, figure))
    (DOCS / "performance.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{bottom + 10}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


if __name__ == "__main__":
    main()
