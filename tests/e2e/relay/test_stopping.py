"""A signal stops accepting and drains; a second one ends the process."""

import signal

import pytest
from support.sockets import assert_round_trip, client_hello, read_to_end, send_and_end, was_reset


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.linux)])
def test_streams_finish_after_the_port_is_closed(forward, server, number):
    listener = server().listen()
    relay = forward(listener, "--drain", "1h")
    client, target = relay.connect(), listener.accept()
    relay.process.send_signal(number)
    relay.wait_log("stopping: 1 open connections")
    with pytest.raises(ConnectionRefusedError):
        relay.connect()
    send_and_end(client, b"request")
    assert read_to_end(target) == (b"request", "fin")
    send_and_end(target, b"reply")
    assert read_to_end(client) == (b"reply", "fin")
    assert relay.wait() == 0
    assert "stopped: 1 connections, 12 bytes relayed" in relay.log


@pytest.mark.parametrize("drain, signals", [("300ms", 1), ("1h", 2)])
def test_what_is_left_is_reset(relay_to, server, drain, signals):
    listener = server().listen()
    relay = relay_to(listener, "--drain", drain)
    client, target = relay.connect(), listener.accept()
    assert_round_trip(client, target)
    for _ in range(signals):
        relay.interrupt()
        relay.wait_log("stopping: ")
    assert relay.wait() == 0
    assert read_to_end(client) == read_to_end(target) == (b"", "reset")


def test_held_and_queued_tls_clients_get_a_fin_and_do_not_delay_the_exit(forward, server):
    relay = forward(server(), "--hold", "1h", "--drain", "1h", "--max-connections", 1)
    clients = [relay.connect() for _ in range(3)]
    for client in clients:
        client.sendall(client_hello())
    relay.wait_log("connections are in use")
    relay.interrupt()
    assert relay.wait() == 0
    assert "gave up" not in relay.log
    for client in clients:
        assert read_to_end(client) == (b"", "fin")
        assert not was_reset(client)
