#!/usr/bin/env python3
"""Runs a yardstick program in turn with the Go and Tokio ones and holds it to targets.tsv."""

import argparse
import csv
import math
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "goro-yardstick"
NO_SUCH_WORKLOAD = 2
DEBIAN_REGISTRY = Path("/usr/share/cargo/registry")
DEBIAN_CRATES = [
    "--offline",
    "--config=source.crates-io.replace-with='debian'",
    f"--config=source.debian.directory='{DEBIAN_REGISTRY}'",
]


def build_peers() -> dict[str, Path]:
    for tool in ("go", "cargo"):
        if not shutil.which(tool):
            sys.exit(f"{tool} is not on PATH: see {HERE / 'README.md'}")
    for peer in ("go", "tokio"):
        for source in (HERE / peer).rglob("*.*"):
            copy = CACHE / source.relative_to(HERE)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists() or copy.read_bytes() != source.read_bytes():
                copy.write_bytes(source.read_bytes())
    pure_go = {**os.environ, "CGO_ENABLED": "0"}
    subprocess.run(["go", "build", "."], cwd=CACHE / "go", env=pure_go, check=True)
    crates = DEBIAN_CRATES if any(DEBIAN_REGISTRY.glob("tokio-1.*")) else []
    cargo = ["cargo", "build", "--quiet", "--release", *crates]
    subprocess.run(cargo, cwd=CACHE / "tokio", check=True)
    return {"go": CACHE / "go/yardstick", "tokio": CACHE / "tokio/target/release/yardstick"}


def measure(programs: dict[str, Path], arguments: list[str], runs: int) -> dict[str, float]:
    """The median figure of each program that has the workload."""
    figures: dict[str, list[float]] = {}
    for _ in range(runs):
        for name, program in programs.items():
            done = subprocess.run(
                [program, *arguments], capture_output=True, text=True, timeout=120
            )
            if done.returncode == 0:
                figures.setdefault(name, []).append(float(done.stdout.split()[1]))
            elif done.returncode != NO_SUCH_WORKLOAD:
                command = " ".join([name, *arguments])
                sys.exit(f"{command} failed ({done.returncode}): {done.stderr.strip()}")
    return {name: statistics.median(values) for name, values in figures.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="goro's yardstick program")
    parser.add_argument("workloads", nargs="*", help="default: all")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--size", help="the same SIZE for every program")
    parser.add_argument("--at-least", type=float, help="one ratio in place of targets.tsv")
    parser.add_argument("--targets", default="targets.tsv", help="or wide.tsv")
    parser.add_argument("--scale", type=float, default=1, help="a factor on wide.tsv's sizes")
    parser.add_argument("--procs", default="1,2", help="above 2, the target is that of 2")
    parser.add_argument("--floor", type=Path, help="the bare loops, shown beside the peers")
    options = parser.parse_intermixed_args()

    with open(HERE / options.targets) as file:
        targets = {row["workload"]: row for row in csv.DictReader(file, delimiter="\t")}
    if unknown := set(options.workloads) - set(targets):
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")
    peers = build_peers()
    programs = {"goro": options.program.resolve(), **peers}
    if options.floor:
        programs["floor"] = options.floor.resolve()

    short = []
    print(f"{'workload':12}{'procs':>6}", *(f"{h:>9}" for h in (*programs, "ratio", "target")))
    for workload in options.workloads or targets:
        usual = targets[workload].get("size")
        size = [str(int(int(usual) * options.scale))] if usual else []
        size = [options.size] if options.size else size
        for procs in options.procs.split(","):
            figures = measure(programs, [workload, procs, *size], options.runs)
            best_peer = min(value for name, value in figures.items() if name in peers)
            ratio = best_peer / figures.get("goro", math.inf)
            target = options.at_least or float(targets[workload][f"procs{min(int(procs), 2)}"])
            cells = [*(figures.get(name, math.nan) for name in programs), ratio, target]
            print(f"{workload:12}{procs:>6}", *(f"{cell:9.2f}" for cell in cells), flush=True)
            if ratio < target:
                short.append(f"{workload}@{procs} {ratio:.2f}<{target:g}")
    print("short: " + ", ".join(short) if short else "every target is met")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
