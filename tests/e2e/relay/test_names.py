"""Targets by name, against the system's real resolver with files of the test's own."""

import socket

import pytest
from support.resolver import Resolver
from support.sockets import assert_round_trip, next_dialled, read_to_end, served_by

pytestmark = pytest.mark.linux


class DnsFixture(Resolver):
    def __init__(self, directory, start):
        super().__init__(directory)
        self._start = start

    def forward(self, *args):
        relay = self._start("forward", "--bind", "127.0.0.1", "-p", 6443, "--health=off", *args, prefix=self.prefix)
        relay.address = ("127.0.0.1", 6443)
        return relay


@pytest.fixture
def names(own_network, start, tmp_path):
    return DnsFixture(tmp_path, start)


def test_a_client_is_held_until_the_name_exists(names, server):
    target = server("127.0.0.2", 6443).listen()
    relay = names.forward("controller")
    relay.wait_log("target controller:6443 does not answer: the name")
    client = relay.connect()
    names.point(target.host)
    assert_round_trip(client, target.accept())


def test_a_held_client_follows_the_name_after_a_failure(names, server):
    names.point("127.0.0.2")
    relay = names.forward("controller")
    relay.wait_log("connection refused")
    client = relay.connect()
    moved = server("127.0.0.3", 6443).listen()
    names.point(moved.host)
    assert_round_trip(client, moved.accept())


def test_a_name_is_resolved_again_while_its_old_address_still_answers(names, server):
    servers = [server("127.0.0.2", 6443).listen(), server("127.0.0.3", 6443).listen()]
    names.point(servers[0].host)
    relay = names.forward("controller")
    servers[0].accept()
    names.point(servers[1].host)
    relay.wait_log("controller now resolves to 127.0.0.3")
    assert served_by(relay, servers) == 1


def test_the_last_answer_is_kept_while_dns_is_down(names, server):
    target = server("127.0.0.2", 6443).listen()
    names.point(target.host)
    relay = names.forward("controller", "--hold", "0s")
    target.accept()
    names.point()
    relay.wait_log("cannot resolve controller: .*keeping its last addresses")
    assert served_by(relay, [target]) == 0


def test_every_address_of_a_name_is_tried_and_the_live_ones_take_turns(names, server):
    server("127.0.0.2", 6443).swallow()
    alive = [server("127.0.0.4", 6443).listen(), server("127.0.0.5", 6443).listen()]
    names.point("127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5")
    relay = names.forward("controller", "--hold", "0s")
    relay.wait_log("target controller:6443 answers")
    next_dialled(alive).accept()
    assert {served_by(relay, alive) for _ in range(6)} == {0, 1}


def test_hung_look_ups_delay_neither_traffic_nor_other_names_nor_the_exit(names, server, cleanup):
    dns = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    dns.bind(("127.0.0.1", 53))
    target = server("127.0.0.2", 6443).listen()
    names.point(target.host)
    relay = names.forward(*[f"a-{n}.test" for n in range(6)], "controller")
    target.accept()
    with relay.connect() as client, target.accept() as accepted:
        assert_round_trip(client, accepted)
    relay.wait_log("target a-0.test:6443 does not answer: the name look-up has not finished")
    relay.interrupt()
    assert relay.wait() == 0


def test_a_name_that_comes_to_lead_back_is_not_dialled(names):
    names.point("127.0.0.2")
    relay = names.forward("controller", "--hold", "1s", "--log-level", "debug")
    names.point("127.0.0.1")
    relay.wait_log("controller now resolves to 127.0.0.1")
    assert read_to_end(relay.connect()) == (b"", "fin")
    relay.wait_log("error +target controller:6443 now leads back to this relay")
    relay.interrupt()
    relay.wait_log("stopped: 1 connections")
