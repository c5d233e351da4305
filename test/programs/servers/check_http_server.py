#!/usr/bin/env python3
"""Drives the HTTP server with curl, openssl s_client and sockets."""

import os
import re
import select
from contextlib import suppress
from email.utils import parsedate_to_datetime

from harness import HOST, Peer, ServerTest, main, tool

GET = b"GET / HTTP/1.1\r\nHost: x\r\n"
POST = b"POST /echo HTTP/1.1\r\nHost: x\r\n"
HELLO = b"Hello, World!"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


def read_head(peer: Peer) -> str:
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        line = peer.input.readline()
        assert line, f"the response ended after {head!r}"
        head += line
    return head.decode()


class Http(ServerTest):
    def expect(self, peer: Peer, body: bytes) -> str:
        head = read_head(peer)
        self.assertRegex(head, rf"(?s)\AHTTP/1.1 200 OK\r\n.*Content-Length: {len(body)}\r\n")
        peer.expect(body)
        return head

    def greet(self, peer: Peer) -> None:
        peer.send(GET + b"\r\n")
        self.expect(peer, HELLO)

    def curl(self, *arguments: str, given: bytes = b"", check: bool = True) -> str:
        quiet = ["--disable", "--silent", "--show-error", "--noproxy", "*"]
        return tool("curl", *quiet, *arguments, given=given, check=check)

    def start_tls(self, *flags: str) -> None:
        self.certificate, self.key = str(self.folder / "cert.pem"), str(self.folder / "key.pem")
        kind = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        files = ["-out", self.certificate, "-keyout", self.key]
        tool("openssl", *kind.split(), "-addext", f"subjectAltName=IP:{HOST}", *files)
        self.start("--certificate", self.certificate, "--key", self.key, *flags)

    def check_with_curl(self, site: str, *trust: str) -> None:
        pages = [site, f"{site}/?q", f"{site}/echo", f"{site}/missing"]
        self.assertEqual(
            self.curl(*trust, "--http2", "-w", "[%{http_code} %{num_connects}]", *pages),
            "Hello, World![200 1]Hello, World![200 0][405 0]There is no such page\n[404 0]",
        )
        body = os.urandom(1 << 19).hex()
        for header in ("Expect: 100-continue", "Transfer-Encoding: chunked"):
            post = ["-H", header, "--expect100-timeout", "60", "--data-binary", "@-"]
            self.assertTrue(self.curl(*trust, *post, f"{site}/echo", given=body.encode()) == body)

    def test_curl_gets_and_posts_on_one_connection(self) -> None:
        self.start()
        self.check_with_curl(f"http://{HOST}:{self.port}")

    def test_curl_does_the_same_over_tls(self) -> None:
        self.start_tls()
        self.check_with_curl(f"https://{HOST}:{self.port}", "--cacert", self.certificate)

    def test_s_client_verifies_agrees_on_alpn_and_gets_close_notify(self) -> None:
        self.start_tls()
        for version in ("-tls1_2", "-tls1_3"):
            flags = f"-connect {HOST}:{self.port} -verify_return_error -ign_eof -alpn h2,http/1.1"
            command = ["openssl", "s_client", version, *flags.split(), "-CAfile", self.certificate]
            printed = tool(*command, given=GET + b"Connection: close\r\n\r\n")
            self.assertIn("ALPN protocol: http/1.1", printed)
            self.assertIn("Hello, World!", printed)
            self.assertIn("closed\n", printed)

    def test_bad_certificates_and_handshakes_are_named(self) -> None:
        self.start_tls()
        self.assertIn("self-signed", self.curl(f"https://{HOST}:{self.port}", check=False))
        self.logs("refused by the TLS peer: .*unknown ca")
        self.connect().send(GET + b"\r\n")
        self.logs("TLS protocol error: http request")
        for files, complaint in [
            ([self.key + ".missing"], "No such file"),
            ([self.key], "no usable certificate"),
            ([self.certificate], "not the certificate's key"),
        ]:
            command = [self.program, "--listen", f"{HOST}:0", "--certificate", *files]
            self.assertIn(complaint, tool(*command, check=False))

    def test_pipelined_requests_are_answered_in_order_even_after_a_half_close(self) -> None:
        self.start()
        peer = self.connect()
        numbers = [b"%03d" % n for n in range(300)]
        peer.send(b"".join(POST + b"Content-Length: 3\r\n\r\n" + n for n in numbers))
        peer.send(CHUNKED + b"1\r\nx\r\n0\r\nA: b\r\n\r\n" + b"HEAD / HTTP/1.1\r\nHost:\r\n\r\nGE")
        peer.finish()
        for body in [*numbers, b"x"]:
            self.expect(peer, body)
        date = re.search("Date: (.*)\r\nContent-Length: 13\r\n", read_head(peer))
        self.assertTrue(date and parsedate_to_datetime(date[1]).tzinfo)
        self.assertEqual(peer.rest(), b"")

    def test_bad_requests_get_their_status_and_end_the_connection(self) -> None:
        self.start()
        for request, status in [
            (b"\0nonsense\r\n\r\n", 400),
            (b"GET / HTTP/1.1\r\n\r\n", 400),
            (POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
            (POST + b"A:\rxTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
            (POST + b"Content-Length : 1\r\n\r\nx", 400),
            (b"GET / HTTP/1.1\r\n: x\r\nHost: x\r\n\r\n", 400),
            (CHUNKED + b"1\r\nx..0\r\n\r\n", 400),
            (CHUNKED + b"zz\r\n", 400),
            (b"GET / HTTP/2.0\r\n\r\n", 505),
            (b"GET /" + b"x" * 50_000, 431),
            (b"\r\n" * 10_000, 431),
            (GET + b"A: b\r\n" * 100, 431),
            (POST + b"Content-Length: 1048577\r\nExpect: 100-continue\r\n\r\n", 413),
            (CHUNKED + b"100001\r\n" + bytes(0x100001), 413),
            (CHUNKED + b"0\r\nA: " + b"x" * (2 << 20), 413),
            (b"GET / HTTP/1.0\r\n\r\n", 200),
        ]:
            peer = self.connect()
            peer.send(request)
            self.assertRegex(peer.rest(), rb"(?s)\AHTTP/1.1 %d .*Connection: close" % status)

    def test_a_request_that_trickles_in_runs_out_of_time(self) -> None:
        self.start("--idle-ms", "500")
        peer = self.connect()
        peer.send(GET + b"Slow: ")
        while not select.select([peer.socket], [], [], 0.02)[0]:
            peer.send(b"x")
        self.assertIn("408 Request Timeout", read_head(peer))

    def test_a_client_that_never_reads_is_dropped(self) -> None:
        self.start("--idle-ms", "200")
        peer = self.connect()
        with suppress(ConnectionError):
            while "timed out" not in self.log():
                peer.send(POST + b"Content-Length: 100000\r\n\r\n" + bytes(100_000))
        self.logs("timed out")

    def test_a_silent_tls_handshake_runs_out_of_time(self) -> None:
        self.start_tls("--idle-ms", "50")
        self.assertEqual(self.connect().rest(), b"")
        self.logs("timed out")

    def test_shutdown_closes_idle_connections_and_answers_a_request_that_has_begun(self) -> None:
        self.start("--grace-ms", "30000")
        idle, busy = self.served(), self.connect()
        busy.send(POST + b"Content-Length: 4\r\nExpect: 100-continue\r\n\r\n")
        self.assertIn("100 Continue", read_head(busy))
        self.begin_shutdown()
        self.assertEqual(idle.rest(), b"")
        busy.send(b"late")
        self.assertIn("Connection: close", self.expect(busy, b"late"))


if __name__ == "__main__":
    main(Http)
