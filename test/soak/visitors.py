#!/usr/bin/env python3
"""The soak's clients. A visit is one or two connections, and checks every reply that is due."""

import random
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count

from check_http_server import POST, Http
from harness import HOST, PATIENCE, Peer, ServerTest


class Visitor:
    """Its methods are called from many threads. Each visit gives its number of requests."""

    def __init__(self, server: ServerTest) -> None:
        self.server = server
        self.serials = count()

    def dial(self) -> socket.socket:
        return socket.create_connection((HOST, self.server.port), PATIENCE)

    @contextmanager
    def connection(self) -> Iterator[Peer]:
        with closing(Peer(self.dial())) as peer:
            yield peer

    def converse(self) -> int:
        """Makes requests, all of which must be answered, in order."""
        raise NotImplementedError

    def begin(self, peer: Peer) -> None:
        """Sends a request that lacks its end."""
        raise NotImplementedError

    def last_words(self, said: bytes) -> bool:
        """Whether that is what the server says to a client who has stalled."""
        return said == b""

    def audit(self, answered: int) -> None:
        """Checks the server's own state, once every client has left."""

    def vanish(self) -> int:
        with self.connection() as peer:
            self.begin(peer)
            random.choice([peer.reset, peer.close])()
        return 1

    def stall(self) -> int:
        with self.connection() as peer:
            self.begin(peer)
            said = b""
            with suppress(ConnectionResetError):
                said = peer.rest()
            assert self.last_words(said), f"a stalled client was told {said[-200:]!r}"
        return 1


class HttpVisitor(Visitor):
    server: Http

    @staticmethod
    def post(body: bytes) -> bytes:
        return POST + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)

    def converse(self) -> int:
        bodies = [random.randbytes(random.choice([0, 20, 3000])) for _ in range(8)]
        large = random.randbytes(random.randrange(100_000))
        with self.connection() as peer:
            for batch in (bodies, [large]):
                peer.send(b"".join(map(self.post, batch)))
                for body in batch:
                    self.server.expect(peer, body)
        return len(bodies) + 1

    def begin(self, peer: Peer) -> None:
        request = self.post(b"x" * 50)
        peer.send(request[: random.randrange(1, len(request))])

    def last_words(self, said: bytes) -> bool:
        return said.startswith(b"HTTP/1.1 408 ")

    def flood(self) -> int:
        """Never reads, so that the server's write stalls. The server must hang up."""
        with self.connection() as peer, suppress(ConnectionError, ssl.SSLEOFError):
            for _ in range(2000):
                peer.send(self.post(bytes(50_000)))
                time.sleep(0.005)  # For half a second before it closes, it discards all it gets.
            raise AssertionError("the server took 100 MB from a client who never read")
        return 1


class HttpsVisitor(HttpVisitor):
    def __init__(self, server: Http) -> None:
        super().__init__(server)
        self.trust = ssl.create_default_context(cafile=server.certificate)

    def dial(self) -> socket.socket:
        return self.trust.wrap_socket(super().dial(), server_hostname=HOST)


class ProxyVisitor(HttpVisitor):
    def last_words(self, said: bytes) -> bool:
        """The proxy and the server behind it race to time out."""
        return said == b"" or super().last_words(said)


class KeyValueVisitor(Visitor):
    def converse(self) -> int:
        name = b"k%d" % next(self.serials)
        with self.connection() as peer, self.connection() as subscriber:
            subscriber.send(b"SUBSCRIBE %s\r\n" % name)
            channel = b"$%d\r\n%s\r\n" % (len(name), name)
            subscriber.expect(b"*3\r\n$9\r\nsubscribe\r\n%s:1\r\n" % channel)
            peer.send(b"INCR %s\r\n" % name * 8 + b"DEL %s\r\nPUBLISH %s hi\r\n" % (name, name))
            peer.expect(b"".join(b":%d\r\n" % n for n in (*range(1, 9), 1, 1)))
            subscriber.expect(b"*3\r\n$7\r\nmessage\r\n%s$2\r\nhi\r\n" % channel)
            subscriber.reset()
            peer.send(b"INCRBY answered 12\r\n")
            assert peer.input.readline().startswith(b":")
        return 12

    def begin(self, peer: Peer) -> None:
        peer.send(b"*2\r\n$4\r\nINCR\r\n$5\r\nnever\r\n"[: random.randrange(1, 23)])

    def audit(self, answered: int) -> None:
        with self.connection() as peer:
            peer.send(b"INCRBY answered 0\r\nDBSIZE\r\n")
            peer.expect(b":%d\r\n:1\r\n" % answered)


class ChatVisitor(Visitor):
    @staticmethod
    def hear(peer: Peer, start: bytes) -> bytes:
        """The next line that starts so. The rest are other visits' business."""
        while not (line := peer.input.readline()).startswith(start):
            assert line, f"the chat ended before {start!r}"
        return line

    def join(self, peer: Peer) -> tuple[bytes, bytes]:
        name = b"guest%d" % next(self.serials)
        peer.send(name + b"\n")
        return name, self.hear(peer, b"* welcome, %s: " % name)

    def converse(self) -> int:
        with ExitStack() as both:
            listener, speaker = (both.enter_context(self.connection()) for _ in range(2))
            self.join(listener)
            name, _ = self.join(speaker)
            lines = [b"line %d\n" % n for n in range(8)]
            speaker.send(b"".join(lines))
            for line in lines:
                assert self.hear(listener, name + b": ") == name + b": " + line
            speaker.reset()
            self.hear(listener, b"* %s has left" % name)
        return len(lines) + 2

    def begin(self, peer: Peer) -> None:
        self.join(peer)
        peer.send(b"half a li")

    def last_words(self, said: bytes) -> bool:
        return said.endswith(b"* goodbye: Connection timed out\n")

    def audit(self, answered: int) -> None:
        with self.connection() as peer:
            assert self.join(peer)[1].endswith(b": 1 here\n"), "somebody never left the room"
