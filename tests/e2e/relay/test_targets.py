"""Several targets take turns, and a failing one is passed over."""

import collections
import subprocess

from support.needs import need_programs
from support.timers import before_timer
from support.towline import run
from support.sockets import assert_round_trip, client_hello, free_port, fresh_address, served_by, wait_for


def is_being_dialled(server):
    need_programs("ss")
    return subprocess.check_output(["ss", "-Htn", "state", "syn-sent", "dst", server.label]) != b""


def test_one_client_reaches_every_target_in_turn(forward, server):
    servers = [server().listen() for _ in range(3)]
    relay = forward(*servers)
    assert [served_by(relay, servers) for _ in range(6)] == [0, 1, 2, 0, 1, 2]


def test_a_refusing_target_is_passed_over_and_its_share_is_spread(forward, server):
    alive, doomed = [server().listen() for _ in range(2)], server().listen()
    relay = forward(doomed, *alive, "--hold", "0s")
    doomed.close()
    shares = collections.Counter(served_by(relay, alive) for _ in range(40))
    assert min(shares[0], shares[1]) >= 18
    relay.wait_log(f"warning target {doomed.label} does not answer: connection refused")


def test_a_silent_target_is_not_waited_out_and_then_rests(forward, server):
    silent, alive = server().swallow(), server().listen()
    relay = forward(silent.label, alive.label, "--no-probe", "--hold", "0s")
    for _ in range(4):
        assert served_by(relay, [alive]) == 0
    relay.wait_log(f"target {silent.label} does not answer: another address was faster")


def test_a_target_that_returns_gets_its_turn_again(forward, server):
    servers = [server(), server().listen()]
    relay = forward(*servers)
    assert served_by(relay, servers[1:]) == 0
    servers[0].listen()
    wait_for(lambda: served_by(relay, servers) == 0, "the first target's turn")


def test_a_target_that_never_answers_times_out(forward, server):
    silent = server().swallow()
    relay = forward(silent.label, "--hold", "0s")
    assert relay.connect().recv(1) == b""
    relay.wait_log("does not answer: connection timed out")


def test_a_silent_target_does_not_keep_a_held_client_from_one_that_appears(forward, server):
    late, silent = server(), server().swallow()
    relay = forward(late.label, silent.label, "--no-probe", "--hold", "3s")  # less than a dial's time limit
    with before_timer(2):  # the hold, less the longest pause between dials
        client = relay.connect()
        wait_for(lambda: is_being_dialled(silent), "the client's dial")
        relay.wait_log(f"target {late.label} does not answer")
        late.listen()
    assert_round_trip(client, late.accept())


def test_a_plain_server_that_hung_up_on_a_hello_is_healthy_again_at_the_next_plain_stream(forward, server):
    plain = server().listen()
    relay = forward(plain, "--hold", "0s")
    relay.connect().sendall(client_hello())
    plain.accept().close()
    relay.wait_log("closes without a byte")
    served_by(relay, [plain])
    relay.wait_log(f"target {plain.label} answers", 2)


def test_an_ipv6_target(forward, server):
    target = server("::1").listen()
    assert served_by(forward(target), [target]) == 0


def test_a_target_that_is_the_relay_itself_is_refused():
    host = fresh_address()
    port = free_port(host)
    for flags in ([host], ["localhost"], ["[::1]"], ["[::1%1]", "--bind", "::1"], [f"::ffff:{host}", "--bind", host],
                  [host, "--bind", host, "-p", f"{port - 1}:{port}"]):
        result = run("forward", "-p", port, *flags)
        assert result.returncode == 2
        assert "leads back to this relay" in result.stderr and "--bind" in result.stderr
