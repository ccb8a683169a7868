"""The scenarios of perf/scale, smaller, and judged by their outcomes alone."""

import os

import polling_scenarios
import pytest
import reader_scenarios
import relay_scenarios
import testbed
import tunnel_scenarios
import upgrade_scenarios
from support.needs import need, need_programs
from support.towline import BINARY, SANITIZED

pytestmark = pytest.mark.linux


@pytest.fixture
def bed(own_network, cleanup, tmp_path):
    need_programs("ss", "nft", "prlimit")
    need(os.path.exists("/dev/net/tun"), "needs a kernel with TUN devices")
    return testbed.Testbed(BINARY, tmp_path, cleanup)


def test_a_vanished_peer_with_bytes_outstanding_is_cut_and_a_stalled_one_is_not(bed):
    outcome = relay_scenarios.vanished_peers(bed, watch=70)
    assert outcome["seconds, open window"] != float("inf") and not outcome["live peer cut"]


def test_idle_streams_all_resume_on_a_long_path_without_a_link_each(bed):
    outcome = tunnel_scenarios.resume(bed, streams=400)
    assert (outcome["lost"], outcome["links"]) == (0, 1)


def test_new_clients_are_all_served_on_a_long_path_without_a_link_each(bed):
    outcome = tunnel_scenarios.new_clients(bed, clients=300)
    assert (outcome["lost"], outcome["links"]) == (0, 1)


def test_many_agents_all_resume(bed):
    outcome = tunnel_scenarios.many_agents(bed, agents=20)
    assert (outcome["lost"], outcome["links"]) == (0, 20)


def test_idle_agents_leave_a_gateway_its_descriptors(bed):
    outcome = tunnel_scenarios.few_descriptors(bed, agents=12, limit=140)
    assert outcome["lost"] == 0 and outcome["descriptors per agent"] == 1


def test_new_clients_are_served_through_a_full_uplink(bed):
    assert tunnel_scenarios.full_uplink(bed, clients=10, queue=1)["lost"] == 0


@pytest.mark.parametrize("readers, rate, fault",
                         [(16, 250_000, "cut"), (16, 250_000, "agent"), (100, 10_000, "gateway")])
def test_slow_readers_outlast_a_cut_and_an_upgrade(bed, readers, rate, fault):
    assert reader_scenarios.slow_readers(bed, readers, rate, fault)["lost"] == 0


def test_fast_downloads_and_the_stalled_ones_beside_them_all_resume(bed):
    outcome = reader_scenarios.downloads(bed, fast=6, stalled=4, memory="8MiB", size=32 << 20)
    assert (outcome["lost"], outcome["stalled and lost"]) == (0, 0)


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer keeps freed memory")
@pytest.mark.parametrize("encrypt", ["auto", "always"])
def test_stalled_streams_stay_within_resume_memory_and_give_it_back(bed, encrypt):
    outcome = reader_scenarios.stalled_both_ways(bed, streams=128, memory=8, encrypt=encrypt)
    assert outcome["MiB while stalled"] <= 8 + 128 * 96 / 1024 and outcome["MiB afterwards"] < 3


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer ends a process that runs out of memory")
def test_downloads_that_stalled_at_an_agent_with_little_memory_all_end(bed):
    outcome = reader_scenarios.limited_agent(bed, streams=150, size=1 << 20)
    assert outcome["hung"] == 0 and outcome["links"] > 50  # on the shared link alone they would take minutes


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer ends a process that runs out of memory")
def test_an_agent_without_memory_sheds_the_streams_that_hold_it_and_lives(bed):
    outcome = reader_scenarios.out_of_memory(bed, streams=100, spare=4 << 20)
    assert outcome.pop("shed") > 0 and not any(outcome.values())


def test_held_clients_share_one_prober_and_are_all_released(bed):
    outcome = relay_scenarios.held_clients(bed, clients=400, seconds=2)
    assert outcome["lost"] == 0 and outcome["dials/s"] <= 10  # one each 500 ms, or fewer on a busy machine


def test_clients_held_for_a_dead_port_leave_connections_for_a_healthy_one(bed):
    outcome = relay_scenarios.dead_port(bed, limit=20)
    assert (outcome["lost"], outcome["held and lost"]) == (0, 0)


@pytest.mark.parametrize("role", ["forward", "gateway", "agent"])
def test_an_upgrade_fails_no_request(bed, role):
    outcome = upgrade_scenarios.upgrade(bed, role, streams=300)
    assert (outcome["lost"], outcome["failed requests"]) == (0, 0)


@pytest.mark.parametrize("role", ["gateway", "agent"])
def test_an_upgrade_loses_no_byte_of_stalled_streams(bed, role):
    outcome = upgrade_scenarios.stalled_upgrade(bed, role, streams=30)
    assert (outcome["directions that lost bytes"], outcome["failed requests"]) == (0, 0)


@pytest.mark.parametrize("role", ["forward", "gateway"])
def test_polls_and_small_requests_are_answered_beside_bulk(bed, role):
    assert polling_scenarios.polled(bed, role, downloads=2, busy=0, seconds=1)["ms for a poll"] > 0


def test_listing_the_streams_fails_no_request(bed):
    assert upgrade_scenarios.listing(bed, streams=300)["failed requests"] == 0
