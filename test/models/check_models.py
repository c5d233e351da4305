#!/usr/bin/env python3
"""check_models.py [RUNS]: model-checks the shipping headers with Relacy.

It copies them, swaps the few lines that touch the machine for seam.hpp's, and builds models.cpp.
Each model must hold, and must fail when one of its key orderings is made relaxed. With 0
runs it only makes the copy.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build/models"
HEADERS = BUILD / "goro"

# File, pattern and replacement. Each must match, and none adds or removes a line.
SEAMS = [
    ("detail/os/atomic.hpp", r"using std::atomic;", "using model::atomic;"),
    ("detail/os/atomic.hpp", r"constexpr (hint|published)\(", r"\1("),
    ("detail/os/atomic.hpp", r"void (light|heavy)_barrier\(\)", r"void unused_\1_barrier()"),
    ("detail/os/atomic.hpp", r"void cpu_relax\(\) noexcept \{", r"\g<0> return model::yield();"),
    ("detail/os/clock.hpp", r"nanos now\(\) noexcept \{", r"\g<0> return model::now();"),
    ("detail/core/spin_lock.hpp", r"void pause\(\) noexcept \{", r"\g<0> return model::yield();"),
    ("detail/core/spin_lock.hpp", r"probation_ = 255", "probation_ = 1"),
    ("detail/sched/run_queue.hpp", r"capacity = 256", "capacity = 4"),
    ("detail/reactor/reactor.hpp", r"void notify\(\).* \{", r"\g<0> return model::notify(this);"),
    (
        "detail/core/bias.hpp",
        r".*std::array<bias_slot, 256> the_bias_slots;",
        "using bias_slots = std::array<bias_slot, 4>; inline bias_slots* the_model_slots;",
    ),
    (
        "detail/core/thread_state.hpp",
        r".*thread_local thread_state the_thread_state asm",
        "inline thread_state* the_model_threads asm",
    ),
]
EVERYWHERE = [
    (r"\b(light|heavy)_barrier\(\);", "model::barrier();"),
    (r"\bthe_bias_slots\b", "(*the_model_slots)"),
    (r"\bthe_thread_state\b", "the_model_threads[rl::thread_index()]"),
    (r"\bconstinit\b", ""),
    (r"static_assert\(sizeof\(", "static_assert(true || sizeof("),
]

# For each model, the lines that it must fail without.
KEY_ORDERINGS = {
    "biased_lock": [
        ("detail/core/bias.hpp", "heavy_barrier();"),
        ("detail/core/bias.hpp", "light_barrier();"),
        ("detail/core/bias.hpp", "held_.store(nullptr, release)"),
    ],
    "run_queues": [("detail/sched/run_queue.hpp", "tail_.store(tail + 1, release)")],
    "claiming": [
        ("detail/core/waiter.hpp", "fetch_or(claim_bit::parked, acq_rel)"),
        ("detail/core/waiter.hpp", "fetch_or(claim_bit::released, acq_rel)"),
    ],
    "mutex_users": [("detail/core/spin_lock.hpp", "locked_.store(false, release)")],
    "joining": [("detail/wait/counter.hpp", "seen + change * one, acq_rel")],
    "sleeping": [("detail/sched/search.hpp", "heavy_barrier();")],
    "hand_off": [
        ("detail/sched/monitor.hpp", "heavy_barrier();"),
        ("detail/core/thread_state.hpp", "depth.load(relaxed) - 1, release"),
    ],
}


def copy_headers() -> None:
    shutil.copytree(ROOT / "include/goro", HEADERS, dirs_exist_ok=True)
    for name, pattern, replacement in SEAMS:
        text, count = re.subn(pattern, replacement, (HEADERS / name).read_text())
        if count == 0:
            sys.exit(f"{name} has nothing like {pattern}")
        (HEADERS / name).write_text(text)
    for header in HEADERS.rglob("*.hpp"):
        text = header.read_text()
        for pattern, replacement in EVERYWHERE:
            text = re.sub(pattern, replacement, text)
        header.write_text(text)


def build() -> Path:
    program = BUILD / "models"
    # Relacy switches stacks by hand, and replaces only the unsized delete.
    flags = [
        "-std=c++20",
        "-O1",
        "-w",
        "-U_FORTIFY_SOURCE",
        "-fno-sized-deallocation",
        f"-I{BUILD}",
    ]
    sources = ["-include", str(HERE / "seam.hpp"), str(HERE / "models.cpp")]
    subprocess.run([os.environ.get("CXX", "g++"), *flags, *sources, "-o", program], check=True)
    return program


def line_of(name: str, text: str) -> int:
    lines = (ROOT / "include/goro" / name).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def main(runs: str = "20000") -> int:
    copy_headers()
    if runs == "0":
        return 0
    program = build()
    verdicts = []
    for model, keys in KEY_ORDERINGS.items():
        done = subprocess.run([program, model, runs], capture_output=True, text=True)
        verdicts.append(done.returncode == 0)
        print(model, "holds" if verdicts[-1] else f"FAILS\n{done.stdout}{done.stderr}")
        for name, text in keys:
            weakened = [model, runs, name, str(line_of(name, text))]
            verdicts.append(
                subprocess.run([program, *weakened], capture_output=True).returncode == 1
            )
            print(f"  without {text}:", "fails" if verdicts[-1] else "IS NOT SEEN TO FAIL")
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
