#!/usr/bin/env python3
"""check_yardstick.py PROGRAM: every workload checks its own result, so run each at a small size."""

import re
import subprocess
import sys

SIZES = {
    **dict.fromkeys(["spawn", "yield", "pingpong", "ring", "mpmc", "select", "mutex"], 10_000),
    **dict.fromkeys(["skynet", "timeout", "echo", "parked"], 1000),
    **dict.fromkeys(["forkjoin", "hog", "blocked", "sleep"], 15),
}


def expect(command: list[str], status: int, pattern: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    output = done.stdout + done.stderr
    if done.returncode != status or not re.fullmatch(pattern + "\n", output):
        sys.exit(f"{' '.join(command)} exited with {done.returncode} and printed\n{output}")


def main(program: str) -> None:
    for workload, size in SIZES.items():
        for procs in ("1", "2"):
            expect([program, workload, procs, str(size)], 0, rf"{workload} -?\d+\.\d \S+")
    expect([program], 1, "usage: .*")
    expect([program, "juggle", "1"], 2, "unknown workload juggle")
    expect([program, "spawn", "two"], 1, "PROCS must be a positive number, not 'two'")
    expect([program, "spawn", "1", "0"], 1, "SIZE must be a positive number, not '0'")
    expect([program, "skynet", "1", "25"], 1, r"wrong result: \d+, expected 300")


if __name__ == "__main__":
    main(*sys.argv[1:])
