"""Streams outlive what a NAT does to their links."""

import hashlib
import socket
import threading
import time

import faults
import pytest
from cluster import CONTROLLER, WORKER, Cluster, Networks
from support.needs import need_programs, want_programs
from support.towline import run
from support.sockets import (MIB, PATIENCE, assert_round_trip, background, client_hello, connect, is_dialled,
                             random_bytes, read_exactly, send_and_end, transfer, wait_for)

pytestmark = pytest.mark.linux
BULK = 5201


@pytest.fixture
def pair(start, tmp_path, server):
    """Runs a gateway and an agent in these networks. Returns both, and the Server behind the port BULK."""
    def pair(lab, *flags):
        need_programs("conntrack", "tc")
        faults.shut(lab)
        common = ["-p", 6443, "-p", 8132, "-p", BULK, "--state-dir", tmp_path / "state", "--log-level=debug",
                  "--drain=0s"]
        token = run("invite", "office", "--address", WORKER, "--state-dir", tmp_path / "state").stdout
        with lab.worker.entered():
            gateway = start("gateway", *common, *flags)
        with lab.controller.entered():
            listener = server(CONTROLLER, BULK).listen()
            agent = start("agent", CONTROLLER, "--token", token, *common)
        listener.accept()
        gateway.wait_log("agent office: connected")
        return gateway, agent, listener

    return pair


def open_stream(lab, listener, cleanup, start=client_hello()):
    with lab.worker.entered():
        client = cleanup.enter_context(connect((WORKER, BULK)))
    client.sendall(start)
    target = listener.accept()
    read_exactly(target, len(start))
    assert_round_trip(client, target)
    return client, target


def limit(network, rate, queue):
    network.run("tc", *f"qdisc add dev eth0 root tbf rate {rate} burst 32k latency {queue}".split())


class Bulk:
    """Sends without a pause until finish(), and hashes at both ends."""

    def __init__(self, source, sink):
        self.sent = self.received = 0
        self._stop = threading.Event()
        self._digests = [background(self._send, source), background(self._receive, sink)]

    def _send(self, source):
        digest = hashlib.sha256()
        while not self._stop.is_set():
            block = random_bytes(MIB // 16, self.sent)
            digest.update(block)
            source.sendall(block)
            self.sent += len(block)
        send_and_end(source, b"")
        return digest.digest()

    def _receive(self, sink):
        digest = hashlib.sha256()
        while chunk := sink.recv(MIB):
            digest.update(chunk)
            self.received += len(chunk)
        return digest.digest()

    def finish(self):
        self._stop.set()
        sent, received = (each.result(PATIENCE) for each in self._digests)
        assert sent == received and self.sent == self.received > 0


def test_a_watch_and_a_bulk_transfer_lose_nothing_across_each_fault(pair, tmp_path, cleanup):
    lab = Cluster(tmp_path, cleanup)
    lab.start_api()
    lab.wait_ready()
    gateway, _, listener = pair(lab)
    for network in (lab.worker, lab.controller):
        limit(network, "100mbit", "20ms")
    made = []

    def make_event():
        made.append(f"configmap/event-{len(made)}")
        assert lab.kubectl(lab.controller, "create", "configmap", made[-1].split("/")[1]).returncode == 0

    wait_for(lambda: lab.kubectl(lab.controller, "get", "namespace", "default").returncode == 0, "the namespace")
    make_event()
    watch, events = lab.spawn(lab.worker, "kubectl", f"--server=https://{WORKER}:6443", "--tls-server-name=kubernetes",
                              "get", "configmaps", "--watch", "-o=name")
    wait_for(lambda: events.read_text().split() == made, "the watch to start")
    client, target = open_stream(lab, listener, cleanup)
    transfers = [Bulk(client, target), Bulk(target, client)]
    for fault in faults.FAULTS:
        happening = background(fault, lab)
        make_event()
        happening.result(PATIENCE)
        mended, marks = time.monotonic(), [each.sent for each in transfers]
        make_event()
        wait_for(lambda: events.read_text().split() == made, f"the events around {fault.__name__}")
        wait_for(lambda: all(each.received > mark for each, mark in zip(transfers, marks)), "the transfers")
        print(f"{fault.__name__}: events and bytes sent after it had arrived in {time.monotonic() - mended:.1f} s")
    for each in transfers:
        each.finish()
    assert watch.poll() is None and " port=6443 " not in gateway.log  # kubectl never had to reconnect
    gateway.wait_log("goes on over a new link", 4)


def test_a_konnectivity_session_survives_each_fault(pair, tmp_path, cleanup, server):
    want_programs("konnectivity-server", "proxy-agent")
    lab = Cluster(tmp_path, cleanup)
    gateway, _, _ = pair(lab)
    lab.ca.issue("konnectivity", "CN=konnectivity", WORKER)
    lab.spawn(lab.controller, "konnectivity-server", "--mode=http-connect", "--uds-name=egress", "--server-port=0",
              "--agent-port=8132", "--cluster-cert=pki/konnectivity.crt", "--cluster-key=pki/konnectivity.key")
    lab.spawn(lab.worker, "proxy-agent", "--ca-cert=pki/ca.crt", f"--proxy-server-host={WORKER}",
              "--proxy-server-port=8132")
    with lab.worker.entered():
        kubelet = server().listen()

    def dial_kubelet():
        """As the API server does for `kubectl exec`. It ends if the agent's session does."""
        egress = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        egress.settimeout(PATIENCE)
        if egress.connect_ex(str(tmp_path / "egress")) == 0:
            egress.sendall(f"CONNECT {kubelet.label} HTTP/1.1\r\nHost: {kubelet.label}\r\n\r\n".encode())
            return is_dialled(kubelet, patience=1) and b" 200 " in egress.recv(4096) and egress

    api_server, node = wait_for(dial_kubelet, "konnectivity's agent"), kubelet.accept()
    for fault in faults.FAULTS:
        for size in (100, 4 * MIB):  # on the shared link, and then on a link of its own
            transfer(node, api_server, random_bytes(size))
            if size == 100 and "new link" in gateway.log:
                wait_for(lambda: "shared link" in gateway.log.rpartition("new link")[2], "the stream to turn quiet")
            happening = background(fault, lab)
            node.sendall(b"meanwhile")
            happening.result(PATIENCE)
            assert read_exactly(api_server, 9) == b"meanwhile"
            assert_round_trip(api_server, node)
    gateway.wait_log("new link")
    gateway.wait_log("agent office: connected", len(faults.FAULTS) + 1)


def test_a_saturated_slow_uplink_is_not_taken_for_dead(pair, cleanup):
    lab = Networks(cleanup)
    gateway, agent, listener = pair(lab)
    streams = [open_stream(lab, listener, cleanup, start) for start in (client_hello(), b"plain") * 2]
    limit(lab.controller, "256kbit", "1s")
    data = random_bytes(120_000)  # 15 s for all four
    for _, target in streams:
        background(target.sendall, data)
    for received in [background(read_exactly, client, len(data)) for client, _ in streams]:
        assert hash(received.result(3 * PATIENCE)) == hash(data)
    assert "lost the control link" not in gateway.log + agent.log and "lost its link" not in gateway.log
