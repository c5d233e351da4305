#!/usr/bin/env python3
"""Drives the proxy from both sides."""

import os
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from harness import HOST, PATIENCE, Peer, ServerTest, main


class Proxy(ServerTest):
    def setUp(self) -> None:
        super().setUp()
        self.target = socket.create_server((HOST, 0))
        self.addCleanup(self.target.close)

    def needed_flags(self) -> list[str]:
        return ["--to", f"{HOST}:{self.target.getsockname()[1]}"]

    def greet(self, peer: Peer) -> None:
        """Leaves the other end in `far`. Earlier connections may be waiting there too."""
        peer.send(b"?")
        candidates: dict[socket.socket, Peer] = {}
        while True:
            ready = select.select([self.target, *candidates], [], [], PATIENCE)[0][0]
            if ready in candidates:
                self.far = candidates[ready]
                return self.far.expect(b"?")
            arrived = self.adopt(self.target.accept()[0])
            candidates[arrived.socket] = arrived

    def test_both_directions_carry_more_than_the_buffers_hold_at_once(self) -> None:
        self.start()
        near = self.served()
        up, down = os.urandom(8 << 20), os.urandom(8 << 20)
        with ThreadPoolExecutor(4) as threads:
            threads.submit(near.send, up)
            threads.submit(self.far.send, down)
            arrival = threads.submit(self.far.expect, up)
            near.expect(down)
            arrival.result()

    def test_either_side_can_answer_after_the_other_has_finished(self) -> None:
        self.start()
        for order in (1, -1):
            first, second = (self.served(), self.far)[::order]
            for sender, receiver in ((first, second), (second, first)):
                sender.send(b"all I have to say")
                sender.finish()
                self.assertEqual(receiver.rest(), b"all I have to say")

    def test_a_reset_is_not_passed_on_as_a_clean_end(self) -> None:
        self.start()
        for order in (1, -1):
            first, second = (self.served(), self.far)[::order]
            first.reset()
            self.assertRaises(ConnectionResetError, second.rest)

    def test_a_target_that_refuses_is_logged(self) -> None:
        with socket.socket() as deaf:
            deaf.bind((HOST, 0))
            self.start("--to", f"{HOST}:{deaf.getsockname()[1]}")
            self.assertRaises(ConnectionResetError, lambda: self.connect().rest())
            self.logs("Connection refused")

    def test_traffic_in_one_direction_keeps_both_alive(self) -> None:
        self.start("--idle-ms", "1000")
        near = self.served()
        for _ in range(24):
            time.sleep(0.05)
            self.far.send(b".")
            near.expect(b".")
        near.send(b"still here")
        self.far.expect(b"still here")

    def test_shutdown_lets_a_connection_finish(self) -> None:
        self.start()
        near = self.served()
        self.begin_shutdown()
        self.far.send(b"late")
        self.far.finish()
        self.assertEqual(near.rest(), b"late")

    def test_shutdown_resets_a_connection_after_the_grace_period(self) -> None:
        self.start("--grace-ms", "20")
        near = self.served()
        self.begin_shutdown()
        self.assertRaises(ConnectionResetError, near.rest)
        self.assertRaises(ConnectionResetError, self.far.rest)


if __name__ == "__main__":
    main(Proxy)
