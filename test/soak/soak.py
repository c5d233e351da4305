#!/usr/bin/env python3
"""soak.py FOLDER MINUTES: soaks the servers built there, on GORO_BACKEND. See scripts/soak."""

import os
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from threading import Event

from check_http_server import Http
from harness import HOST, until
from visitors import ChatVisitor, HttpsVisitor, HttpVisitor, KeyValueVisitor, ProxyVisitor, Visitor

IDLE_SECONDS = 3
# By how much the median of the run's last quarter may exceed that of its second. Memory can
# step up by a huge page.
GROWTH = {"resident KB": 3072, "threads": 3, "descriptors": 4}

Visit = Callable[[], int]


@dataclass
class Subject:
    name: str
    visitor: Visitor
    descriptors_at_rest: int
    requests: Counter[str] = field(default_factory=Counter)
    readings: list[tuple[int, int, int]] = field(default_factory=list)

    def clients(self) -> list[tuple[Visit, float]]:
        """What each client does again and again, and its mean rest in seconds."""
        visitor = self.visitor
        floods = [(visitor.flood, 10.0)] if isinstance(visitor, HttpVisitor) else []
        talks = [(visitor.converse, 0.15)] * 3
        return talks + [(visitor.vanish, 0.05)] + [(visitor.stall, 0.1)] * 8 + floods

    def read_gauges(self) -> None:
        server = self.visitor.server
        assert server.server.poll() is None, f"{self.name} died:\n{server.log()[-2000:]}"
        status = Path(f"/proc/{server.server.pid}/status").read_text()
        resident, threads = map(int, re.findall(r"(?:VmRSS|Threads):\s*(\d+)", status))
        self.readings.append((resident, threads, server.descriptors()))

    def judge(self) -> bool:
        server = self.visitor.server
        until(
            lambda: server.descriptors() <= self.descriptors_at_rest,
            f"{self.name} to close its connections",
        )
        self.visitor.audit(self.requests["converse"])
        server.begin_shutdown()
        unrest = server.logs(r"unrest ends: (.*)\n")[1]
        *disturbances, goroutines_left = map(int, re.findall(r"\d+", unrest))
        faults = ["goroutines leak"] if goroutines_left else []
        if not all(disturbances) or not self.requests["converse"]:
            faults.append("the run was too short to prove anything")

        quarter = len(self.readings) // 4
        trends = []
        for (gauge, allowed), values in zip(GROWTH.items(), zip(*self.readings)):
            early, late = median(values[: 2 * quarter][-quarter:]), median(values[-quarter:])
            trends.append(f"{gauge} {early:.0f} to {late:.0f}")
            if late > early + allowed:
                faults.append(f"{gauge} grew")
        done = self.requests
        print(
            f"{self.name} on {os.environ['GORO_BACKEND']}: {', '.join(faults) or 'ok'}\n"
            f"  {done['converse']} requests answered, {done['vanish']} abandoned, "
            f"{done['stall'] + done['flood']} timed out\n  {unrest}\n  {', '.join(trends)}",
            flush=True,
        )
        return not faults


def start_servers(folder: Path, running: ExitStack) -> list[Subject]:
    subjects = []
    idle = ("--idle-ms", str(1000 * IDLE_SECONDS))

    def start(name: str, program: str, kind: type[Visitor], *flags: str) -> int:
        server = Http()  # It can start any of them.
        server.program = str(folder / f"restless_{program}")
        server.setUp()
        running.callback(server.doCleanups)
        (server.start_tls if kind is HttpsVisitor else server.start)(*idle, *flags)
        running.callback(server.stop)  # Or `doCleanups` would hide an unclean end.
        server.logs("unrest begins")
        time.sleep(0.5)  # For what it opens on its way to the first accept.
        subjects.append(Subject(name, kind(server), server.descriptors()))
        return server.port

    start("chat", "chat_server", ChatVisitor)
    start("key-value", "kv_server", KeyValueVisitor)
    start("HTTPS", "http_server", HttpsVisitor)
    port = start("HTTP", "http_server", HttpVisitor)
    start("proxy", "tcp_proxy", ProxyVisitor, "--to", f"{HOST}:{port}")
    return subjects


def keep_visiting(name: str, visit: Visit, rest: float, over: Event) -> int:
    requests = 0
    while not over.wait(random.uniform(0, 2 * rest)):
        try:
            requests += visit()
        except Exception as error:
            raise AssertionError(f"{name} failed a client in '{visit.__name__}'") from error
    return requests


def soak(subjects: list[Subject], seconds: float) -> None:
    over = Event()
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(sum(len(each.clients()) for each in subjects)) as pool:
        clients = {
            pool.submit(keep_visiting, each.name, visit, rest, over): (each, visit.__name__)
            for each in subjects
            for visit, rest in each.clients()
        }
        try:
            while (start := time.monotonic()) < end:
                failed = wait(clients, 0.5, FIRST_EXCEPTION).done
                for each in subjects:
                    each.read_gauges()
                if time.monotonic() - start > IDLE_SECONDS:
                    print("The soak was held up for so long that clients may time out.", flush=True)
                if failed:
                    break
        finally:
            over.set()
    for client, (each, kind) in clients.items():
        each.requests[kind] += client.result()


def main(folder: str, minutes: str) -> None:
    with ExitStack() as running:
        subjects = start_servers(Path(folder), running)
        soak(subjects, float(minutes) * 60)
        verdicts = [each.judge() for each in subjects]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])
