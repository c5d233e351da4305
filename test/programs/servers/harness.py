#!/usr/bin/env python3
"""What the servers' tests share. Each is run as `check_NAME.py PROGRAM [TEST...]`."""

import os
import re
import resource
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

PATIENCE = 30.0
HOST = "127.0.0.1"
DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.002)


def tool(*command: str, given: bytes = b"", check: bool = True) -> str:
    """What a client program prints."""
    done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE)
    printed = (done.stdout + done.stderr).decode(errors="replace")
    assert (done.returncode == 0) == check, f"{command} gave {done.returncode}: {printed}"
    return printed


class Peer:
    """The test's end of a connection."""

    def __init__(self, connected: socket.socket) -> None:
        connected.settimeout(PATIENCE)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connected
        self.input = connected.makefile("rb")
        self.send = connected.sendall

    def expect(self, wanted: bytes) -> None:
        got = self.input.read(len(wanted))
        assert got == wanted, f"got {got[:200]!r}, not {wanted[:200]!r}"

    def rest(self) -> bytes:
        return self.input.read()

    def finish(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def reset(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()


class ServerTest(unittest.TestCase):
    """Starts the program for each test, and afterwards expects SIGTERM to end it cleanly."""

    program = ""

    def needed_flags(self) -> list[str]:
        return []

    def greet(self, peer: Peer) -> None:
        """Checks that the server is serving this new connection."""
        raise NotImplementedError

    def setUp(self) -> None:
        self.peers: list[Peer] = []
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def start(self, *flags: str) -> None:
        with open(self.folder / "log", "w") as log:
            command = [self.program, "--listen", f"{HOST}:0", *self.needed_flags(), *flags]
            self.server = subprocess.Popen([*DIES_WITH_US, *command], stdout=log, stderr=log)
        self.addCleanup(self.stop)
        self.port = int(self.logs(r"listening on .*:(\d+)\n")[1])

    def stop(self) -> None:
        for peer in self.peers:
            peer.close()
        if "stopping" not in self.log():
            self.server.terminate()
        try:
            self.assertEqual(self.server.wait(PATIENCE), 0, self.log())
        finally:
            self.server.kill()

    def begin_shutdown(self) -> None:
        self.server.terminate()
        self.logs("stopping: signal received")

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def logs(self, pattern: str) -> re.Match[str]:
        until(lambda: self.server.poll() is not None or re.search(pattern, self.log()), pattern)
        found = re.search(pattern, self.log())
        assert found, f"the server ended without saying '{pattern}':\n{self.log()}"
        return found

    def adopt(self, connected: socket.socket) -> Peer:
        self.peers.append(Peer(connected))
        return self.peers[-1]

    def connect(self) -> Peer:
        return self.adopt(socket.create_connection((HOST, self.port), PATIENCE))

    def served(self) -> Peer:
        peer = self.connect()
        self.greet(peer)
        return peer

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.server.pid}/fd"))

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.server.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def test_bad_flags_are_named_and_the_default_address_is_loopback(self) -> None:
        self.assertIn(f"--listen {HOST}:", tool(self.program, "--help", check=False))
        for flag, value, complaint in [
            ("--idle-ms", "soon", "--idle-ms needs a whole number"),
            ("--listen", HOST, "missing port"),
        ]:
            command = [self.program, "--listen", f"{HOST}:0", *self.needed_flags(), flag, value]
            self.assertIn(complaint, tool(*command, check=False))

    def test_a_reset_is_logged_and_leaks_no_descriptor(self) -> None:
        self.start()
        self.served()
        before = self.descriptors()
        for _ in range(10):
            self.served().reset()
        self.logs("Connection reset by peer")
        until(lambda: self.descriptors() <= before, "the descriptors to be closed")
        self.served()

    def test_a_peer_that_has_gone_silent_is_dropped(self) -> None:
        self.start("--idle-ms", "50")
        with suppress(ConnectionResetError):
            self.connect().rest()
        self.logs("timed out")

    def test_it_rests_while_descriptors_are_short_and_then_recovers(self) -> None:
        self.start()
        self.served()
        limits = resource.prlimit(self.server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(self.server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        # An accept that is already in io_uring keeps the limit that it started with.
        with suppress(ConnectionResetError):  # The proxy then has no descriptor to dial with.
            self.connect()
        waiting = self.connect()
        self.logs("accept: Too many open files")
        before = self.cpu_seconds()
        time.sleep(0.3)
        self.assertLess(self.cpu_seconds() - before, 0.15)
        resource.prlimit(self.server.pid, resource.RLIMIT_NOFILE, limits)
        self.greet(waiting)

    def test_a_connection_past_the_limit_waits_for_a_place(self) -> None:
        self.start("--max-connections", "1")
        first = self.served()
        before = self.descriptors()
        second = self.connect()
        time.sleep(0.05)
        self.assertEqual(self.descriptors(), before)
        first.reset()
        self.greet(second)


def main(tests: type[ServerTest]) -> None:
    tests.program = sys.argv[1]
    names = [f"{tests.__name__}.{name}" for name in sys.argv[2:]]
    unittest.main(argv=[sys.argv[0], *names], defaultTest=tests.__name__)
