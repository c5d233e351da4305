#!/usr/bin/env python3
"""Adds `info goroutines` to gdb, for a live process or a core file.

    gdb -x scripts/goro_gdb.py -p PID
    gdb -x scripts/goro_gdb.py PROGRAM CORE

It only reads memory, and needs symbols but no debug information: see detail/inspect/layout.hpp.
"""

import functools
import importlib
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

gdb: Any = importlib.import_module("gdb")  # It exists only inside gdb.

STATES = ["created", "runnable", "running", "waiting", "preempted"]
WORD = 8
DEEPEST = 32


def read(address: int, size: int = WORD) -> int:
    return int.from_bytes(gdb.selected_inferior().read_memory(address, size).tobytes(), "little")


def text_at(address: int) -> str:
    return str(gdb.parse_and_eval(f"(char*){address}").string(errors="replace"))


@functools.cache
def namespace() -> str:
    """It has goro's version in it."""
    listing = gdb.execute("info variables -q goro::detail::the_layout", to_string=True)
    found = re.search(r"([\w:]*goro::detail::)the_layout", listing)
    if not found:
        raise gdb.GdbError("this program does not use goro, or was stripped of its symbols")
    return found[1]


def address_of(name: str) -> int:
    return int(gdb.parse_and_eval(f"(unsigned long)&'{namespace()}{name}'"))


@functools.cache
def layout() -> dict[str, int]:
    facts = {}
    at = address_of("the_layout")
    while name := read(at):
        facts[text_at(name)] = read(at + WORD)
        at += 2 * WORD
    return facts


def offset(kind: str, field: str) -> int:
    return layout()[f"{kind}.{field}"]


def nodes(head: int) -> Iterator[int]:
    """A list is one pointer to a ring, which a stopped thread may have left half changed."""
    seen = set()
    node = read(head)
    while node and node not in seen:
        seen.add(node)
        yield node
        node = read(node + offset("list_node", "next"))


def blocks() -> Iterator[int]:
    """Every place that may hold a goroutine's record, as in registry.hpp."""
    facts = layout()
    for index in range(facts["arenas"]):
        arena = address_of("pool::the_arenas") + index * facts["pool::arena"]
        for node in nodes(arena + offset("pool::arena", "record_slabs")):
            slab = node - offset("pool::slab", "among_records")
            size_class = read(slab + offset("pool::slab", "size_class"), 2)
            size = (size_class % facts["block_sizes"] + 1) * facts["block_granule"]
            end = read(slab + offset("pool::slab", "untouched"), 4)
            yield from range(slab + facts["pool::slab"], slab + end, size)
    large = address_of("registered_goroutine::large_")
    for node in nodes(large + offset("registered_goroutine::large_records", "records")):
        yield node + facts["list_node"]


def short_name(function: str) -> str:
    """Drops what a dump drops: the result, parameters and template arguments."""
    name = re.sub(r" \[.*| (const|mutable)\b|({anonymous}|\(anonymous namespace\))::", "", function)
    name = re.sub(r"(<lambda|\(anonymous class|\(lambda)", lambda m: "lambda" + m[0][0], name)
    name = re.sub(r"goro_v\w+::goro::", "goro::", name)
    changes = 1
    while changes:
        name, changes = re.subn(r"\([^()<>]*\)|<[^()<>]*>", "", name)
    return (name.replace("lambda::operator", "lambda").strip(" &").split(" ")[-1]).lstrip("*&")


@functools.cache
def place(location: int) -> str:
    """A `std::source_location` points to a file, a function and a line."""
    function = short_name(text_at(read(location + WORD)))
    if function.startswith("goro::"):
        return function
    return f"{function} at {text_at(read(location))}:{read(location + 2 * WORD, 4)}"


@functools.cache
def start_of(site: int) -> str:
    location = read(address_of("the_sites") + site * WORD) if site < layout()["sites"] else 0
    return place(location) if location else "an unknown call"


def chain(frame: int) -> tuple[str, ...]:
    """The program's own calls, innermost first."""
    places = []
    while frame:
        location = read(frame + offset("frame", "where"))
        if location and not place(location).startswith("goro::"):
            places.append(place(location))
        link = read(frame + offset("frame", "link"))
        frame = 0 if link % 2 else read(link + offset("call", "parent"))
    runs = [(name, len(list(same))) for name, same in groupby(places)]
    lines = [f"in {name}" + (f", {count} times" if count > 1 else "") for name, count in runs]
    if len(lines) > DEEPEST + 1:
        middle = slice(DEEPEST - 1, -1)
        lines[middle] = [f"... {sum(count for _, count in runs[middle])} more calls"]
    return tuple(lines)


@dataclass(frozen=True)
class Likeness:
    """What the goroutines of a group share."""

    state: str
    waits_for: str
    calls: tuple[str, ...]
    start: str


def likeness(record: int, state: str) -> Likeness:
    def field(name: str, size: int = WORD) -> int:
        return read(record + offset("goroutine", name), size)

    start = start_of(field("tag", 2) % layout()["timed"])
    try:
        waits_for = ""
        if state == "waiting":
            waits_for = text_at(read(field("pending") + offset("continuation_kind", "waits_for")))
        return Likeness(state, waits_for, chain(field("top")), start)
    except gdb.MemoryError:
        return Likeness(state, "", ("its frames cannot be read",), start)


def waiting_since(record: int) -> int:
    return read(record + offset("goroutine", "waiting_since"))


def describe(owner: int, groups: dict[Likeness, list[int]]) -> Iterator[str]:
    states: Counter[str] = Counter()
    for like, records in groups.items():
        states[like.state] += len(records)
    stopped = " (the runtime has stopped)" if read(owner + offset("g_owner", "stopped"), 1) else ""
    counts = ", ".join(f"{states[state]} {state}" for state in STATES if states[state])
    yield f"{states.total()} goroutine{'s' * (states.total() != 1)}: {counts}{stopped}"

    since = {k: [waiting_since(r) for r in records] for k, records in groups.items() if k.waits_for}
    # A core has no clock, so times are counted up to the latest wait, and are lower bounds.
    live = gdb.selected_inferior().connection.type == "native"
    now = time.monotonic_ns() if live else max((max(t) for t in since.values()), default=0)
    for like, records in sorted(groups.items(), key=lambda group: -len(group[1])):
        ids = ", ".join(map(hex, records[:3])) + (", ..." if len(records) > 3 else "")
        yield f"\ngoroutine {ids}" if len(records) == 1 else f"\n{len(records)} goroutines {ids}"
        if like.waits_for:
            waited = (now - max(since[like])) // 1_000_000
            yield f"  waiting at least {waited} ms for {like.waits_for}"
        else:
            yield f"  {like.state}"
        yield from (f"  {call}" for call in like.calls)
        yield f"  started by {like.start}"
    yield ""


class InfoGoroutines(gdb.Command):  # type: ignore[misc]
    """List the goroutines of every goro runtime, with their chains of co_await calls."""

    def __init__(self) -> None:
        super().__init__("info goroutines", gdb.COMMAND_STATUS)

    def invoke(self, _argument: str, _from_tty: bool) -> None:
        if not gdb.selected_inferior().threads():
            raise gdb.GdbError("there is no process or core file")
        caches: list[Any] = [namespace, layout, place, start_of]
        for cache in caches:
            cache.cache_clear()  # gdb may have moved on to another program.
        runtimes: dict[int, dict[Likeness, list[int]]] = defaultdict(lambda: defaultdict(list))
        for record in blocks():
            if state := read(record + offset("goroutine", "state"), 1):
                owner = read(record + offset("goroutine", "owner"))
                runtimes[owner][likeness(record, STATES[state])].append(record)
        for owner, groups in runtimes.items():
            print("\n".join(describe(owner, groups)))
        if not runtimes:
            print("0 goroutines")


InfoGoroutines()
