"""An abort never looks like a clean end, except to a TLS or silent client that has received nothing."""

import contextlib
import socket

import pytest
from support.sockets import (MIB, PATIENCE, assert_round_trip, background, client_hello, fill, random_bytes,
                             read_exactly, read_to_end, reset, same, transfer, wait_for, wait_until_acknowledged,
                             was_reset)
from support.timers import before_timer

pytestmark = pytest.mark.tunnelled


@pytest.mark.parametrize("size", [0, 100, 50_000])
@pytest.mark.parametrize("side", ["client", "target"])
def test_bytes_and_a_reset_that_arrive_together_are_both_passed_on(stream, side, size):
    relay, client, target = stream
    one, other = (client, target) if side == "client" else (target, client)
    assert_round_trip(client, target)
    transfer(one, other, random_bytes(MIB))
    last = random_bytes(size + 1)[:size]
    with relay.frozen():
        one.sendall(last)
        wait_until_acknowledged(one)
        reset(one)
    assert same(read_to_end(other), (last, "reset"))
    assert relay.stream_line()["end"].startswith(f"{side}: connection reset")


@pytest.mark.linux
def test_a_reset_waits_until_a_slow_reader_has_everything(relay_to, server):
    listener = server().listen()
    client = relay_to(listener).connect(receive_buffer=4096)
    target = listener.accept()
    assert_round_trip(client, target)
    reply = random_bytes(100_000)
    target.sendall(reply)
    wait_until_acknowledged(target)
    with before_timer(5):  # then the reset is passed on without the rest
        reset(target)
        assert same(read_to_end(client), (reply, "reset"))


@pytest.mark.linux
def test_a_reply_survives_a_write_that_failed_first(stream):
    relay, client, target = stream
    fill(client)
    with relay.frozen():
        target.sendall(b"413 too large")
        wait_until_acknowledged(target)
        target.close()  # with unread bytes, which makes it a reset
    assert read_to_end(client) == (b"413 too large", "reset")


@pytest.mark.linux
def test_a_reply_reaches_a_client_that_reads_only_after_its_upload(relay_to, server):
    listener = server().listen()
    client = relay_to(listener).connect(receive_buffer=4096)
    target = listener.accept()
    assert_round_trip(client, target)
    upload = background(client.sendall, random_bytes(64 * MIB))
    reply = random_bytes(100_000)
    target.sendall(reply)
    wait_until_acknowledged(target)
    with before_timer(5):  # then the reset is passed on without the rest
        reset(target)
        upload.result(PATIENCE)
        assert same(read_to_end(client), (reply, "reset"))


@pytest.mark.linux
def test_a_reset_is_passed_on_even_if_the_other_side_never_reads(stream):
    relay, client, target = stream
    fill(target)
    reset(target)
    wait_for(lambda: was_reset(client), "the reset")
    assert relay.stream_line()["end"].startswith("target: ")


def test_a_reset_after_a_half_close_is_noticed(stream):
    _, client, target = stream
    assert_round_trip(client, target)
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(target) == (b"", "fin")
    reset(client)
    wait_for(lambda: was_reset(target), "the reset")


def test_writing_to_a_client_that_has_closed_resets_the_target_and_spares_the_relay(stream):
    relay, client, target = stream
    transfer(target, client, random_bytes(MIB))
    client.close()
    with pytest.raises(ConnectionError):
        target.sendall(random_bytes(64 * MIB))
    assert relay.stream_line()["end"].startswith("client: ")


@pytest.mark.linux  # Wine keeps the sockets of a killed process open
def test_a_killed_relay_truncates_nothing_silently(stream):
    relay, client, target = stream
    assert_round_trip(client, target)
    relay.kill()
    assert read_to_end(client) == read_to_end(target) == (b"", "reset")


@pytest.mark.parametrize("sent, end", [(client_hello(), "fin"), (b"", "fin"), (b"upload", "reset")],
                         ids=["tls", "silent", "plain"])
class TestAClientThatHasReceivedNothing:
    @staticmethod
    def check(client, end):
        assert read_to_end(client) == (b"", end)
        assert was_reset(client) == (end == "reset")

    def test_when_the_hold_runs_out(self, relay_to, server, sent, end):
        relay = relay_to(server(), "--hold", "200ms")
        with relay.frozen():
            client = relay.connect()
            client.sendall(sent)
        self.check(client, end)
        assert relay.stream_line()["end"] == "no target answered"

    def test_when_the_target_resets(self, relay_to, server, sent, end):
        listener = server().listen()
        client = relay_to(listener, "--hold", "0s").connect()
        client.sendall(sent)
        target = listener.accept()
        read_exactly(target, len(sent))
        reset(target)
        self.check(client, end)

    @pytest.mark.linux
    def test_when_the_relay_is_killed(self, stream, sent, end):
        relay, client, target = stream
        client.sendall(sent)
        read_exactly(target, len(sent))
        relay.kill()
        self.check(client, end)

    def test_when_it_is_not_admitted(self, relay_to, server, sent, end):
        relay = relay_to(server(), "--allow", "192.0.2.0/24")
        with relay.frozen():
            client = relay.connect()
            client.sendall(sent)
        self.check(client, end)


def test_a_tls_client_that_has_received_a_byte_gets_the_reset(stream):
    _, client, target = stream
    client.sendall(client_hello())
    read_exactly(target, len(client_hello()))
    target.sendall(b"\x16")
    reset(target)
    assert read_to_end(client) == (b"\x16", "reset")


@pytest.mark.linux
@pytest.mark.direct
def test_a_hello_that_comes_after_the_fin_is_drained_for_a_bounded_time(relay_to, server):
    relay = relay_to(server(), "--hold", "0s")
    idle = relay.sockets()
    with before_timer(2):  # then the socket is closed
        client = relay.connect()
        assert read_to_end(client) == (b"", "fin")
        client.sendall(client_hello())
    wait_for(lambda: relay.sockets() <= idle, "the relay to close the socket")
    assert not was_reset(client)


@pytest.mark.linux
def test_a_hello_that_comes_long_after_the_target_closed_gets_no_reset(stream):
    relay, client, target = stream
    target.close()
    assert read_to_end(client) == (b"", "fin")
    client.sendall(client_hello())
    assert relay.stream_line()["end"].startswith("target: ")
    relay.wait_asleep()
    assert not was_reset(client)


def test_a_client_that_never_stops_sending_is_not_drained_for_ever(relay_to, server):
    client = relay_to(server(), "--hold", "0s").connect()
    client.sendall(client_hello())

    def refused():
        with contextlib.suppress(ConnectionError):
            return client.sendall(bytes(1000))
        return True

    wait_for(refused, "the drain to end")
