"""An agent on its gateway's host must not dial the gateway's own ports, which lead back to it."""

import pytest
from support.towline import native, run
from support.sockets import assert_round_trip, connect, free_port, read_to_end, wait_for


def test_an_agent_on_the_gateways_host_does_not_dial_the_gateways_own_port(gateway):
    outside = gateway("--hold", "1s").start()
    agent = outside.agent("--token", outside.invite(), outside.address[0])
    agent.wait_log("connected as")
    assert read_to_end(outside.connect()) == (b"", "fin")
    agent.wait_log("leads back to this relay")


@pytest.fixture
def pair(managed, start, tmp_path):
    """A gateway with a file, and an agent whose target is the gateway's own address, on its port 11000."""
    outside = managed()
    listen_address, state = f"{outside.host}:{free_port(outside.host)}", ["--state-dir", native(tmp_path / "state")]
    outside.listen_on = lambda *ports, hold="1s": outside.write(outside.route(to="agent", ports=ports, hold=hold),
                                                                tail=f'[gateway]\nlisten = "{listen_address}"\n')
    outside.listen_on("12000:11000").start(*state)
    agent = start("agent", outside.host, "-p", 11000, "--token",
                  run("invite", "a", "--address", listen_address, *state).stdout,
                  "--state-dir", native(tmp_path / "agent"), "--drain=0s")
    agent.wait_log("connected as")
    return outside, agent


@pytest.mark.parametrize("others", [0, pytest.param(300, marks=pytest.mark.linux)],  # too many for Wine
                         ids=["alone", "past what a welcome lists"])
def test_a_port_that_a_reload_adds_is_not_dialled(pair, others):
    outside, agent = pair
    outside.listen_on(*range(10000, 10000 + others), 11000).reload()
    with connect((outside.host, 11000)) as client:
        assert read_to_end(client) == (b"", "fin")
    agent.wait_log("leads back to this relay")
    assert outside.status()["streams"]["total"] <= 2  # the agent may have been trying its target at that moment


def test_a_port_that_a_reload_removes_is_dialled_again(pair, server):
    outside, agent = pair
    outside.listen_on("12000:11000", 11000).reload()
    with connect((outside.host, 11000)):
        agent.wait_log("leads back to this relay")
    wait_for(lambda: outside.metric("streams_open") == 0, "the client to be given up")
    outside.listen_on("12000:11000", hold="1h").reload()
    controller = server(outside.host, 11000).listen()
    with connect((outside.host, 12000)) as client:
        client.sendall(b"?")
        while not (target := controller.accept()).recv(1):
            pass
        assert_round_trip(client, target)
