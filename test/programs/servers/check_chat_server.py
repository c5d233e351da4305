#!/usr/bin/env python3
"""Drives the chat server through sockets."""

from harness import Peer, ServerTest, main


class Chat(ServerTest):
    def greet(self, peer: Peer) -> None:
        peer.expect(b"* what is your name?\n")

    def join(self, name: bytes, *others: Peer) -> Peer:
        peer = self.served()
        peer.send(name + b"\r\n")
        peer.expect(b"* welcome, %s: %d here\n" % (name, len(others) + 1))
        for other in others:
            other.expect(b"* %s has joined\n" % name)
        return peer

    def test_lines_reach_everybody_else_in_order(self) -> None:
        self.start()
        ada = self.join(b"ada")
        bob = self.join(b"bob", ada)
        cy = self.join(b"cy", ada, bob)
        ada.send(b"".join(b"line %d\n" % n for n in range(2000)) + b"no \x1bescape")
        ada.finish()
        self.assertEqual(ada.rest(), b"")
        for other in (bob, cy):
            other.expect(b"".join(b"ada: line %d\n" % n for n in range(2000)))
            other.expect(b"ada: no escape\n* ada has left\n")

    def test_a_name_must_be_plain_and_free(self) -> None:
        self.start()
        self.join(b"ada")
        peer = self.served()
        peer.send(b"\n* x\n" + b"a" * 33 + b"\nada\nbob\n")
        peer.expect(b"* a name is 1 to 32 letters and digits\n" * 3)
        peer.expect(b"* that name is taken\n* welcome, bob: 2 here\n")

    def test_an_endless_line_ends_only_its_own_connection(self) -> None:
        self.start()
        ada = self.join(b"ada")
        bob = self.join(b"bob", ada)
        bob.send(b"x" * 50_000)
        self.assertRegex(bob.rest(), rb"\A\* goodbye: .*line")
        ada.expect(b"* bob has left\n")

    def test_a_member_who_never_reads_is_dropped_and_holds_up_nobody(self) -> None:
        self.start()
        deaf = self.join(b"deaf")
        ada = self.join(b"ada", deaf)
        bob = self.join(b"bob", deaf, ada)
        line = b"x" * 4000 + b"\n"
        heard: list[bytes] = []
        while b"* deaf has left\n" not in heard:
            ada.send(line * 50)
            heard = [bob.input.readline() for _ in range(50)]
            self.assertLessEqual(set(heard), {b"ada: " + line, b"* deaf has left\n"})
        self.logs("No buffer space")

    def test_shutdown_tells_everybody(self) -> None:
        self.start()
        peers = [self.join(b"ada"), self.served()]
        self.begin_shutdown()
        for peer in peers:
            self.assertEqual(peer.rest(), b"* the server is shutting down\n")


if __name__ == "__main__":
    main(Chat)
