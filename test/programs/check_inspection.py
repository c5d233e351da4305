#!/usr/bin/env python3
"""check_inspection.py gdb|trace LEAKS: looks into the `leaks` sample from outside."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

SCRIPTS = Path(__file__).parents[2] / "scripts"


def output_of(*command: str | Path, **environment: str) -> str:
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | environment
    ).stdout


def leaks_in(listing: str) -> list[tuple[str, str]]:
    """The wait, the calls and the start of each group of 100."""
    wait = r"  waiting .*? for (.*?)(?: at 0x\w+)?\n"
    group = rf"\n100 goroutines .*\n{wait}(?:  likely.*\n)?((?:  .*\n)+)"
    return sorted(re.findall(group, listing))


def check_gdb(program: str, scratch: Path) -> None:
    """What leaked is still there as the program exits."""
    wanted = leaks_in(output_of(program))
    assert len(wanted) == 3, wanted
    gdb = ["gdb", "-batch", "-nx", "-x", str(SCRIPTS / "goro_gdb.py")]
    core = str(scratch / "core")
    steps = ["catch syscall exit_group", "run > /dev/null", f"gcore {core}", "info goroutines"]
    live = output_of(*gdb, *(f"-ex={step}" for step in steps), program)
    assert leaks_in(live) == wanted, live
    dead = output_of(*gdb, "-ex=info goroutines", program, core)
    assert leaks_in(dead) == wanted, dead


def count_arrows(events: list[dict[str, Any]]) -> int:
    """Binds them as Perfetto does: in order of time, to the slice that is open on their track.

    Its older versions keep the file's order among events of one time, and newer ones take slices
    first.
    """
    open_slices, tails, count = {}, set(), 0
    for event in sorted(events, key=lambda event: float(event["ts"])):
        if event["ph"] == "X":
            open_slices[event["tid"]] = event
        elif event["ph"] == "s":
            waker = open_slices[event["tid"]]
            assert event["ts"] <= waker["ts"] + waker["dur"] + 1e-4 and event["id"] not in tails
            tails.add(event["id"])
        elif event["ph"] == "f":
            woken = open_slices[event["tid"]]
            assert event["bp"] == "e" and woken["cat"] == "run" and woken["ts"] == event["ts"]
            tails.remove(event["id"])
            count += 1
    return count


def check_trace(program: str, scratch: Path) -> None:
    """Each run writes the file afresh, so it has the last."""
    file = scratch / "trace.json"
    output_of(program, GORO_TRACE=str(file))
    events = json.loads(file.read_bytes())["traceEvents"]
    runs = sorted((e for e in events if e.get("cat") == "run"), key=lambda run: float(run["ts"]))
    assert sum(run["name"].startswith("open_session_with_a_context::") for run in runs) >= 100
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-4 for a, b in zip(runs, runs[1:]))

    assert count_arrows(events) >= 100
    assert count_arrows(sorted(events, key=lambda event: str(event["ph"]) != "X")) >= 100

    picture = ElementTree.fromstring(output_of(sys.executable, SCRIPTS / "trace_picture.py", file))
    assert len(picture.findall("{*}rect")) > len(runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        {"gdb": check_gdb, "trace": check_trace}[sys.argv[1]](sys.argv[2], Path(directory))
