#!/usr/bin/env python3
"""uncovered.py LCOV_FILE PERCENT: lists the lines of include/ that never ran. See scripts/coverage.

A compiler has no counters for a template that it never instantiates, so the headers are parsed too,
and a statement without a counter is taken as never run.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from clang import cindex  # type: ignore

HEADERS = sorted(Path("include").resolve().rglob("*.hpp"))


def counted_lines(lcov: Path) -> dict[Path, dict[int, bool]]:
    ran: dict[Path, dict[int, bool]] = defaultdict(dict)
    for record in lcov.read_text().splitlines():
        kind, _, value = record.partition(":")
        if kind == "SF":
            lines = ran[Path(value).resolve()]
        elif kind == "DA":
            line, count = map(int, value.split(","))
            lines[line] = lines.get(line, False) or count > 0
    return ran


def statements() -> Iterator[tuple[Path, int]]:
    """Where each one starts."""
    source = "".join(f'#include "{header}"\n' for header in HEADERS)
    flags = ["-std=c++20", f"-I{Path('include').resolve()}"]
    unit = cindex.Index.create().parse("all.cpp", flags, [("all.cpp", source)])
    for complaint in unit.diagnostics:
        if complaint.severity >= complaint.Error:
            sys.exit(f"cannot parse the headers: {complaint}")

    def walk(parent: cindex.Cursor) -> Iterator[tuple[Path, int]]:
        # `kind` raises for the kinds that are newer than the bindings.
        is_block = parent._kind_id == cindex.CursorKind.COMPOUND_STMT.value
        for child in parent.get_children():
            start = child.extent.start
            if start.file and "/include/goro/" in start.file.name:
                if is_block:
                    yield Path(start.file.name), start.line
                yield from walk(child)

    return walk(unit.cursor)


def ranges(numbers: list[int]) -> Iterator[str]:
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        yield f"{first}-{rest[-1]}" if rest else str(first)


def main(lcov: str, wanted: str) -> None:
    ran = counted_lines(Path(lcov))
    for header, line in statements():
        ran[header].setdefault(line, False)
    total = missed = 0
    for header in HEADERS:
        never = sorted(line for line, did in ran[header].items() if not did)
        total, missed = total + len(ran[header]), missed + len(never)
        if never:
            print(f"{header.relative_to(Path.cwd())}: {', '.join(ranges(never))}")
    percent = 100 * (total - missed) / total
    print(f"{total - missed} of {total} lines ran: {percent:.1f}%")
    if percent < float(wanted):
        sys.exit(f"that is below {wanted}%")


if __name__ == "__main__":
    main(*sys.argv[1:])
