#!/usr/bin/env python3
"""Drives the key-value server with redis-cli, redis-benchmark and sockets."""

import os
import subprocess
import time

from harness import HOST, Peer, ServerTest, main, tool


def bulk(word: bytes) -> bytes:
    return b"$%d\r\n%s\r\n" % (len(word), word)


def array(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(map(bulk, words))


def notice(kind: bytes, channel: bytes, count: int) -> bytes:
    return b"*3\r\n" + bulk(kind) + bulk(channel) + b":%d\r\n" % count


class KeyValue(ServerTest):
    def greet(self, peer: Peer) -> None:
        peer.send(b"PING\r\n")
        peer.expect(b"+PONG\r\n")

    def client(self, name: str = "redis-cli") -> list[str]:
        return [name, "-h", HOST, "-p", str(self.port)]

    def subscriber(self) -> Peer:
        peer = self.connect()
        peer.send(b"SUBSCRIBE news\r\n")
        peer.expect(notice(b"subscribe", b"news", 1))
        return peer

    def test_redis_cli_runs_every_command(self) -> None:
        self.start()
        script = [
            ('set a "two words"', "OK"),
            ("GeT a", '"two words"'),
            ("get b", "(nil)"),
            ("mset b 1 c 2", "OK"),
            ("mget b x c", '1) "1"\n2) (nil)\n3) "2"'),
            ("incr b", "(integer) 2"),
            ("incrby b -5", "(integer) -3"),
            ("incr a", "(error) ERR value is not an integer or out of range"),
            ("incrby c 9223372036854775807", "(error) ERR increment or decrement would overflow"),
            ("exists a x b", "(integer) 2"),
            ("del a x", "(integer) 1"),
            ("dbsize", "(integer) 2"),
            ("flushall", "OK"),
            ("dbsize", "(integer) 0"),
            ("echo hi", '"hi"'),
            ("get", "(error) ERR wrong number of arguments for 'get' command"),
            ("mset a 1 b", "(error) ERR wrong number of arguments for 'mset' command"),
            ('"a\\r\\nb"', "(error) ERR unknown command 'a??b'"),
        ]
        commands, replies = ("\n".join(column) + "\n" for column in zip(*script))
        self.assertEqual(tool(*self.client(), "--no-raw", given=commands.encode()), replies)

    def test_redis_benchmark_loses_no_pipelined_increment(self) -> None:
        self.start()
        flags = "-q -n 1600 -c 10 -P 8 -t ping,set,get,incr,mset".split()
        report = tool(*self.client("redis-benchmark"), *flags)
        self.assertEqual(report.count("requests per second"), 6, report)
        self.assertNotIn("WARNING", report)
        self.assertEqual(tool(*self.client(), "get", "counter:__rand_int__"), "1600\n")

    def test_redis_cli_receives_what_redis_cli_publishes(self) -> None:
        self.start()
        with subprocess.Popen([*self.client(), "subscribe", "news"], stdout=subprocess.PIPE) as cli:
            try:
                assert cli.stdout
                self.assertEqual(cli.stdout.read(17), b"subscribe\nnews\n1\n")
                self.assertEqual(tool(*self.client(), "publish", "news", "hello"), "1\n")
                self.assertEqual(cli.stdout.read(19), b"message\nnews\nhello\n")
            finally:
                cli.kill()

    def test_a_subscriber_may_only_ping_until_it_unsubscribes(self) -> None:
        self.start()
        peer = self.subscriber()
        peer.send(b"GET a\r\nPING\r\nUNSUBSCRIBE\r\nPUBLISH news x\r\nQUIT\r\nPING\r\n")
        self.assertRegex(peer.input.readline(), rb"\A-ERR only SUBSCRIBE")
        peer.expect(array(b"pong", b"") + notice(b"unsubscribe", b"news", 0))
        self.assertEqual(peer.rest(), b":0\r\n+OK\r\n")

    def test_a_subscriber_outlasts_the_idle_timeout(self) -> None:
        self.start("--idle-ms", "500")
        peer = self.subscriber()
        self.connect().rest()
        self.connect().send(b"PUBLISH news late\r\n")
        peer.expect(array(b"message", b"news", b"late"))

    def test_a_subscriber_that_never_reads_is_dropped(self) -> None:
        self.start()
        self.subscriber()
        publisher = self.connect()
        reply = b":1\r\n"
        while reply == b":1\r\n":
            publisher.send(array(b"PUBLISH", b"news", bytes(2 << 20)))
            reply = publisher.input.readline()
        self.assertEqual(reply, b":0\r\n")
        self.logs("No buffer space")

    def test_a_request_may_come_a_byte_at_a_time(self) -> None:
        self.start()
        peer = self.connect()
        for byte in array(b"SET", b"k", b"\r\n\0") + b"*0\r\n\r\n  get  k\n":
            peer.send(bytes([byte]))
            time.sleep(0.001)
        peer.expect(b"+OK\r\n" + bulk(b"\r\n\0"))

    def test_a_whole_pipeline_may_be_sent_before_any_reply_is_read(self) -> None:
        self.start()
        peer = self.connect()
        values = [os.urandom(300_000) for _ in range(40)]
        peer.send(b"".join(array(b"SET", b"k", value) + b"GET k\r\n" for value in values))
        peer.finish()
        self.assertTrue(peer.rest() == b"".join(b"+OK\r\n" + bulk(value) for value in values))

    def test_bad_requests_are_named_after_the_replies_to_good_ones(self) -> None:
        self.start()
        for request, complaint in [
            (b"x" * 100_000, b"too big inline request"),
            (b"*" + b"1" * 100, b"invalid multibulk length"),
            (b"*65537\r\n", b"invalid multibulk length"),
            (b"*1\r\n$-1\r\n", b"invalid bulk length"),
            (b"*1\r\n$4194300\r\n", b"too big request"),
            (b"*1\r\n:1\r\n", b"expected '$'"),
            (b"*1\r\n$1\r\nabc", b"expected CRLF after a bulk"),
        ]:
            peer = self.connect()
            peer.send(b"PING\r\n" + request)
            self.assertEqual(peer.rest(), b"+PONG\r\n-ERR Protocol error: %s\r\n" % complaint)

    def test_the_body_of_an_http_request_is_not_run(self) -> None:
        self.start()
        browser = self.connect()
        browser.send(b"POST / HTTP/1.1\r\nHost: x\r\n\r\nSET a 1\r\n")
        browser.rest()
        self.assertEqual(tool(*self.client(), "dbsize"), "0\n")

    def test_memory_and_replies_are_bounded(self) -> None:
        self.start("--max-memory-mb", "1")
        peer = self.connect()
        peer.send(array(b"SET", b"a", bytes(2 << 20)) + b"SET b 1\nMGET" + b" a" * 9 + b"\n")
        peer.expect(b"+OK\r\n-OOM command not allowed when used memory > 'maxmemory'\r\n")
        peer.expect(b"-ERR the reply would be too large\r\n")
        peer.send(b"DEL a\nSET b 1\nSUBSCRIBE " + b"c" * 2000 + b"\n")
        peer.expect(b":1\r\n+OK\r\n-ERR too many channels, or too long a name\r\n")

    def test_shutdown_still_sends_the_replies_that_are_owed(self) -> None:
        self.start("--grace-ms", "30000")
        idle, peer = self.subscriber(), self.connect()
        value = os.urandom(2 << 20)
        peer.send(array(b"SET", b"k", value) + b"GET k\r\n" * 5 + b"PUBLISH news done\r\n")
        idle.expect(array(b"message", b"news", b"done"))
        self.begin_shutdown()
        self.assertEqual(idle.rest(), b"")
        self.assertTrue(peer.rest() == b"+OK\r\n" + bulk(value) * 5 + b":1\r\n")


if __name__ == "__main__":
    main(KeyValue)
