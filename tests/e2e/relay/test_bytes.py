"""Bytes arrive whole and in order, and each direction ends on its own."""

import socket

import pytest
from support.sockets import (MIB, PATIENCE, assert_round_trip, background, random_bytes, read_exactly, read_to_end,
                             same, send_and_end, transfer, wait_until_acknowledged)
from support.tunnel import make_busy

pytestmark = pytest.mark.tunnelled


def test_bulk_in_both_directions_at_once_is_spliced_unless_turned_off(stream, pump):
    relay, client, target = stream
    up, down = random_bytes(32 * MIB, 1), random_bytes(32 * MIB, 2)
    # The shared link splices nothing, and how much it carries before the stream has its own is a matter of timing.
    early = make_busy(relay, client, target) if pump == "bare tunnel" else (0, 0)
    senders = [background(send_and_end, client, up), background(send_and_end, target, down)]
    at_target = background(read_to_end, target)
    assert same(read_to_end(client), (down, "fin"))
    assert same(at_target.result(PATIENCE), (up, "fin"))
    for sender in senders:
        sender.result(PATIENCE)
    line = relay.stream_line()
    assert (int(line["to_target"]) - early[0], int(line["to_client"]) - early[1], line["end"]) == \
        (len(up), len(down), "clean")
    assert line["peer"] == "%s:%d" % client.getsockname()
    dialled = ("agent:office", relay.address[1]) if "tunnel" in pump else target.getsockname()
    assert line["target"] == "%s:%d" % dialled
    if pump in ("splice", "bare tunnel"):
        assert int(line["spliced"]) > 0.9 * (len(up) + len(down))
    else:
        assert line["spliced"] == "0"


def test_no_byte_is_lost_across_many_blocked_writes(relay_to, server):
    listener = server().listen()
    client, target = relay_to(listener).connect(), listener.accept()
    data = random_bytes(16 * MIB)
    for _ in range(20):
        upload = background(transfer, client, target, data)
        transfer(target, client, data)
        upload.result(PATIENCE)


def test_small_messages_go_back_to_being_copied(stream):
    relay, client, target = stream
    transfer(client, target, random_bytes(MIB))
    for _ in range(300):
        transfer(client, target, random_bytes(2000))
    client.close()
    target.close()
    assert int(relay.stream_line()["spliced"]) <= MIB + 3 * 2000


def test_a_server_may_speak_first(stream):
    _, client, target = stream
    target.sendall(b"220 ready\r\n")
    assert read_exactly(client, 11) == b"220 ready\r\n"


@pytest.mark.parametrize("first_bytes", [b"", b"request"])
@pytest.mark.parametrize("first", ["client", "target"])
def test_a_half_closed_stream_still_gets_its_reply(stream, first, first_bytes):
    relay, client, target = stream
    one, other = (client, target) if first == "client" else (target, client)
    send_and_end(one, first_bytes)
    assert read_to_end(other) == (first_bytes, "fin")
    relay.wait_asleep()
    reply = random_bytes(4 * MIB)
    background(send_and_end, other, reply)
    assert same(read_to_end(one), (reply, "fin"))
    assert relay.stream_line()["end"] == "clean"


@pytest.mark.parametrize("size", [1, 3000, 65536])
def test_last_bytes_that_are_read_together_with_their_end_arrive_before_it(stream, size):
    relay, client, target = stream
    assert_round_trip(client, target)
    for sender, receiver in ((target, client), (client, target)):
        with relay.frozen():
            send_and_end(sender, random_bytes(size))
        assert same(read_to_end(receiver), (random_bytes(size), "fin"))
    assert relay.stream_line()["end"] == "clean"


def test_a_clean_close_loses_nothing_that_a_slow_reader_has_yet_to_take(relay_to, server):
    target = server().listen()
    relay = relay_to(target)
    client = relay.connect(receive_buffer=4096)
    send_and_end(client, b"request")
    reply = random_bytes(20_000)
    send_and_end(target.accept(), reply)
    assert relay.stream_line()["end"] == "clean"
    assert same(read_to_end(client), (reply, "fin"))


@pytest.mark.linux
@pytest.mark.parametrize("then_end", [False, True])
@pytest.mark.parametrize("bulk_before", [1, 4 * MIB])
def test_an_urgent_byte_neither_stalls_nor_ends_the_stream(stream, bulk_before, then_end):
    relay, client, target = stream
    transfer(client, target, random_bytes(bulk_before))
    with relay.frozen():
        client.sendall(b"before")
        client.send(b"!", socket.MSG_OOB)
        client.sendall(b"after")
        if then_end:
            client.shutdown(socket.SHUT_WR)
        wait_until_acknowledged(client)
    assert read_exactly(target, 12) == b"before!after"


def test_stopping_and_continuing_the_process_harms_no_stream(stream):
    relay, client, target = stream
    copying = background(transfer, client, target, random_bytes(64 * MIB))
    for _ in range(20):
        with relay.frozen():
            pass
    copying.result(PATIENCE)
    assert_round_trip(client, target)
