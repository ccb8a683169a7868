"""What the protocol forbids is refused with a line in the log, and harms no other stream."""

import contextlib
import resource
import struct

import pytest
from support import scripted_peer as speak
from support.timers import before_timer
from support.towline import native
from support.sockets import (assert_round_trip, client_hello, connect, is_dialled, random_bytes, read_exactly,
                             read_to_end, wait_for)


@pytest.fixture
def peer(tmp_path):
    peer = speak.ScriptedPeer(tmp_path / "impostor")
    with before_timer(5):  # it answers no ping, so its link then counts as silent
        yield peer


@pytest.fixture
def outside(tunnel, server):
    """A gateway with an honest agent, whose stream must still work after the test."""
    listener = server().listen()
    pair = tunnel(listener)
    stream = pair.connect(), listener.accept()
    assert_round_trip(*stream)
    yield pair.gateway
    assert_round_trip(*stream)
    assert "agent office: lost" not in pair.gateway.log


@pytest.fixture
def enrolled(outside, peer):
    peer.log_in(outside, speak.secret_of(outside.invite("impostor")))
    peer.expect(speak.WELCOME)
    return peer


@pytest.fixture
def opened(outside, enrolled, cleanup):
    """The number of a stream that has come to the impostor. Of two clients, each agent gets one."""
    for _ in "12":
        cleanup.enter_context(outside.connect()).sendall(client_hello())
    return struct.unpack(">Q", enrolled.expect(speak.OPEN)[:8])[0]


@pytest.fixture
def ticket(enrolled, opened):
    """The gateway sends one for a stream that is busy."""
    enrolled.send(speak.STATUS, speak.status(opened, generation=1, link=speak.SHARED_LINK, flags=speak.REACHED))
    for offset in range(0, 160_000, 16000):
        enrolled.send(speak.PAYLOAD, speak.payload(opened, offset, bytes(16000)))
    return enrolled.expect(speak.TICKET)


@pytest.mark.parametrize("sent", [b"POST / HTTP/1.1\r\nHost: gate\r\n\r\n", random_bytes(5000),
                                  speak.preamble(speak.CONTROL),
                                  speak.preamble(speak.DATA)], ids=["http", "noise", "no tls", "no ticket"])
def test_a_stranger_gets_nothing(outside, sent):
    with connect(outside.listen_address) as stranger:
        stranger.sendall(sent)
        assert read_to_end(stranger)[0] == b""
        outside.wait_log("refused (a link from )?%s:%d" % stranger.getsockname())


@pytest.mark.parametrize("secret", [b"", bytes(16)], ids=["no token", "made-up token"])
def test_an_unknown_key_is_refused(outside, peer, secret):
    peer.log_in(outside, secret)
    assert peer.expect(speak.GOODBYE)[0] == 1
    outside.wait_log("refused an agent at .*revoked")


@pytest.mark.linux
def test_a_crowd_that_stalls_is_bounded_in_number_and_time_and_locks_no_agent_out(gateway, server, cleanup):
    outside = gateway().start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400)))
    idle = outside.descriptors("socket")
    crowd = [cleanup.enter_context(connect(outside.listen_address)) for _ in range(600)]
    for member in crowd[::3]:
        with contextlib.suppress(ConnectionError):
            member.sendall(b"\x16\x03")
    listener = server().listen()
    outside.join(listener)
    assert_round_trip(outside.connect(), listener.accept())
    assert outside.descriptors("socket") <= idle + 400 // 8 + 20
    assert {read_to_end(member)[0] for member in crowd} == {b""}
    assert "too many open files" not in outside.log and outside.log.count("refused") < 10


def test_a_ticket_works_once_and_only_with_the_agents_word(outside, enrolled, ticket):
    with connect(outside.listen_address) as racer, connect(outside.listen_address) as second:
        racer.sendall(speak.preamble(speak.DATA, ticket[8:24]))
        assert read_exactly(racer, 26).startswith(b"towline")
        second.sendall(speak.preamble(speak.DATA, ticket[8:24]))
        assert read_to_end(second)[0] == b""
        outside.wait_log("refused a link from .*ticket has been used")
        enrolled.send(speak.CLAIM, ticket[:8] + bytes(16))
        assert read_to_end(racer)[0] == b""
        outside.wait_log("refused a link that did not come from the agent")


def test_a_ticket_dies_with_its_login(outside, enrolled, ticket):
    enrolled.log_in(outside)
    enrolled.expect(speak.WELCOME)
    with connect(outside.listen_address) as late:
        late.sendall(speak.preamble(speak.DATA, ticket[8:24]))
        assert read_to_end(late)[0] == b""


def test_an_oversized_frame_ends_its_link(outside, enrolled):
    enrolled.socket.sendall(struct.pack(">I", 1 << 30))
    outside.wait_log("agent impostor: lost the control link: refused an oversized frame")


def test_an_agent_cannot_name_anothers_stream(outside, enrolled):
    enrolled.send(speak.STATUS, speak.status(1, flags=speak.RESET))
    enrolled.send(speak.FORGET, struct.pack(">Q", 1))
    outside.wait_log("agent impostor: refused a frame about stream 1, which is not one of its own", 2)


def test_an_offset_that_was_never_sent_resets_that_stream(outside, enrolled, opened):
    enrolled.send(speak.STATUS, speak.status(opened, received=1 << 20, flags=speak.REACHED))
    assert enrolled.expect(speak.FORGET) == struct.pack(">Q", opened)
    outside.wait_log("agent impostor: refused a frame .*offset that was never sent")


def test_the_gateway_names_both_versions(outside, peer):
    assert peer.log_in(outside, version=2) == speak.preamble(speak.CONTROL, version=1)
    outside.wait_log("speaks version 2 of the tunnel protocol, and this gateway version 1; upgrade")


def test_an_agent_of_0_1_0_is_told_to_upgrade_and_keeps_its_token(outside, peer):
    secret = speak.secret_of(outside.invite("old"))
    peer.log_in(outside, secret, capabilities=b"")
    assert peer.expect(speak.GOODBYE).endswith(b"upgrade the agent")
    outside.wait_log("refused an agent at .*towline 0.1.0.*upgrade the agent")
    peer.log_in(outside, secret)
    peer.expect(speak.WELCOME)


@pytest.fixture
def lured(start, server, peer, tmp_path):
    """An agent that dials the impostor."""
    listen_address, target = server().listen(), server().listen()
    agent = start("agent", target.label, "-p", 6443, "--token", peer.token_for(listen_address), "--state-dir",
                  native(tmp_path / "state"))
    target.accept()
    return agent, listen_address, target


def test_the_agent_names_both_versions(lured, peer):
    agent, listen_address, _ = lured
    peer.answer(listen_address, version=2)
    agent.wait_log("speaks version 2 of the tunnel protocol, and this agent version 1. Upgrade")


def test_a_gateway_of_0_1_0_is_told_to_upgrade(lured, peer):
    agent, listen_address, _ = lured
    peer.answer(listen_address, capabilities=b"")
    assert peer.expect(speak.GOODBYE).endswith(b"upgrade the gateway")
    agent.wait_log("towline 0.1.0.*Upgrade the gateway")


def test_the_agent_dials_only_the_ports_that_it_offers(lured, peer):
    agent, listen_address, target = lured
    peer.answer(listen_address)
    peer.send(speak.OPEN, speak.opening(1, target.port))
    assert b"does not offer" in peer.expect(speak.REFUSE)
    agent.wait_log(f"refused a stream to port {target.port}, which this agent does not offer")
    assert not is_dialled(target)
    peer.send(speak.OPEN, speak.opening(2, 6443))
    wait_for(lambda: is_dialled(target), "the dial")


@pytest.mark.parametrize("fault", ["skips bytes", "past the window", "past the stream's end", "no such stream"])
def test_a_bad_data_frame_harms_no_other_stream(lured, peer, fault):
    agent, listen_address, target = lured
    peer.answer(listen_address)
    ends = []
    for stream in (1, 2):
        peer.send(speak.OPEN, speak.opening(stream, 6443))
        peer.send(speak.STATUS, speak.status(stream, generation=1, link=speak.SHARED_LINK))
        peer.send(speak.PAYLOAD, speak.payload(stream, 0, b"plain"))
        ends.append(target.accept())
        assert read_exactly(ends[-1], 5) == b"plain"
    if fault == "no such stream":
        peer.send(speak.PAYLOAD, speak.payload(3, 0, b"x"))
    elif fault == "past the window":
        # The target reads no more, so the agent's window closes once the kernel's buffers are full.
        for offset in range(5, 32 << 20, 16000):
            peer.send(speak.PAYLOAD, speak.payload(2, offset, bytes(16000)))
    elif fault == "skips bytes":
        peer.send(speak.PAYLOAD, speak.payload(2, 6, b"x"))
    else:
        peer.send(speak.STATUS, speak.status(2, generation=1, link=speak.SHARED_LINK, sent=5, flags=speak.ENDED))
        peer.send(speak.PAYLOAD, speak.payload(2, 5, b"x"))
    if fault != "no such stream":
        assert peer.expect(speak.FORGET) == struct.pack(">Q", 2)
        agent.wait_log(f"refused a frame about stream 2, and reset that stream: .*{fault}")
    peer.send(speak.PAYLOAD, speak.payload(1, 3, b"in and new"))  # the first two bytes are repeated
    assert read_exactly(ends[0], 8) == b" and new"
    ends[0].sendall(b"reply")
    assert peer.expect(speak.PAYLOAD) == speak.payload(1, 0, b"reply")
