import contextlib
import os
import re
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import needs  # noqa: E402
from support.echo import Echo  # noqa: E402
from support.https import Https  # noqa: E402
from support.network import Network  # noqa: E402
from support.managed_relay import ManagedRelay, fresh_name  # noqa: E402
from support.timers import pytest_runtest_protocol  # noqa: E402, F401
from support.towline import WINDOWS, Towline, run  # noqa: E402
from support.tunnel import Gateway, Tunnel  # noqa: E402
from support.udp import OFFER, PORT, Udp, UdpPath  # noqa: E402
from support.sockets import Server, free_port, fresh_address  # noqa: E402


for name in [name for name in os.environ if re.match("(HTTPS|ALL|NO)_PROXY|TOWLINE_TOKEN|KUBE", name.upper())]:
    del os.environ[name]
os.environ["JUJU_DATA"] = os.environ["TALOSCONFIG"] = "/nonexistent"


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if "pump" in metafunc.fixturenames:
        tunnels = ["tunnel"] if WINDOWS else ["tunnel", "bare tunnel"]
        metafunc.parametrize("pump", ([] if WINDOWS else ["splice"]) + ["copy"] +
                             (tunnels if marked("tunnelled") and not marked("direct") else []))


def pytest_itemcollected(item):
    folder = item.path.relative_to(Path(__file__).parent).parts[0]
    if folder not in ("e2e", "compatibility") or {"root", "released"} & set(item.fixturenames):
        item.add_marker(pytest.mark.extended)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    needs.extended = item.get_closest_marker("extended") is not None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    other_platform = "linux" if WINDOWS else "windows"
    items[:] = [item for item in items if not item.get_closest_marker(other_platform)]
    # Long tests start early, and far enough apart to go to different workers.
    long = [item for item in items if item.path.parent.name == "lab" or item.get_closest_marker("timeout")]
    rest = [item for item in items if item not in long]
    for number, item in enumerate(long):
        rest.insert(number * len(items) // (4 * len(long)), item)
    items[:] = rest


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def server(cleanup):
    """Makes a Server, which does not listen yet."""
    return lambda *args: cleanup.enter_context(contextlib.closing(Server(*args)))


@pytest.fixture
def udp(cleanup):
    """Makes a Udp."""
    return lambda *args, **options: cleanup.enter_context(Udp(*args, **options))


@pytest.fixture
def echo(cleanup):
    """Starts an Echo."""
    return lambda greeting=b"a": cleanup.enter_context(contextlib.closing(Echo(greeting)))


@pytest.fixture
def https(cleanup):
    """Starts an Https."""
    return lambda *args, **options: cleanup.enter_context(contextlib.closing(Https(*args, **options)))


@pytest.fixture
def start(cleanup, tmp_path):
    """Starts towline with these arguments, and waits until it listens."""
    def start(*args, wait=True, **options):
        relay = Towline(tmp_path / f"stderr-{len(list(tmp_path.iterdir()))}", args, **options)
        cleanup.callback(lambda: print(relay.log[-20000:]))
        cleanup.callback(relay.close)
        if wait:
            relay.wait_log("(listening|ready): ")
        return relay

    return start


@pytest.fixture
def forward(start):
    """Starts `towline forward` on a free port, and clears away the connection with which it tries each Server."""
    def forward(*args, **options):
        host = fresh_address()
        port = free_port(host)
        servers = [arg for arg in args if isinstance(arg, Server)]
        words = [arg.label if isinstance(arg, Server) else arg for arg in args]
        relay = start("forward", "--bind", host, "-p", port, "--log-level", "debug", *words, **options)
        relay.address = (host, port)
        for each in servers:
            if each.listening:
                each.accept().close()
            if options.get("wait", True):
                relay.wait_log(f"target {re.escape(each.label)} (answers|does not answer)")
        return relay

    return forward


@pytest.fixture
def managed(start, tmp_path):
    """Makes a ManagedRelay, which does not run yet."""
    return lambda: ManagedRelay(start, tmp_path)


@pytest.fixture
def gateway(start, tmp_path):
    """Makes a Gateway, which does not run yet."""
    made = []

    def gateway(*flags):
        made.append(Gateway(start, tmp_path / f"gateway-{len(made)}", flags))
        return made[-1]

    return gateway


@pytest.fixture
def tunnel(gateway):
    """As `forward`, but the flags go to a gateway and the Servers to its agent."""
    def tunnel(*args, **options):
        outside = gateway(*(arg for arg in args if not isinstance(arg, Server))).start()
        return Tunnel(outside, outside.join(*(arg for arg in args if isinstance(arg, Server)), **options))

    return tunnel


@pytest.fixture
def relay_to(forward, tunnel, pump):
    """`forward`, once with each pump. A bare tunnel splices at both ends."""
    if "tunnel" in pump:
        return lambda *args: tunnel(*args, *(["--encrypt=never", "--resume=0s"] if pump == "bare tunnel" else []))
    return lambda *args, **options: forward(*args, *(["--no-splice"] if pump == "copy" else []), **options)


@pytest.fixture
def stream(relay_to, server):
    """A relay, and the client's and the target's end of one stream through it."""
    target = server().listen()
    relay = relay_to(target)
    return relay, relay.connect(), target.accept()


@pytest.fixture(params=["direct", "tunnel"])
def path_to(request, start, gateway):
    """Relays PORT to TARGET_PORT of `host`. `flags` go to the process that listens."""
    def path_to(host, *flags, ports=OFFER, **options):
        name = fresh_name()
        if request.param == "direct":
            front = fresh_address()
            relay = start("forward", host, "--bind", front, "-p", ports, "--name", name, "--log-level=debug",
                          "--no-probe", *flags, **options)
            return UdpPath(name, (front, PORT), relay)
        outside = gateway("-p", re.sub(r":[\d-]+", "", ports), "--name", name, "--no-probe", *flags).start(**options)
        agent = outside.join(flags=[host, "-p", ports, "--no-probe"], **options)
        return UdpPath(name, (outside.address[0], PORT), outside.process, agent)

    return path_to


@pytest.fixture
def root():
    needs.need_root()


@pytest.fixture
def own_network(root, cleanup):
    """Moves the test into a network of its own, where any address and port is free and nothing leads out.

    A test that counts a process's system calls or free descriptors needs it too: commands such as `towline status`,
    run by other tests, connect to every towline in their network.
    """
    network = cleanup.enter_context(contextlib.closing(Network()))
    return cleanup.enter_context(network.entered())


@pytest.fixture
def released():
    path = Path(os.environ.get("CACHE", "/nonexistent")) / "released/0.2.0/towline"
    if not path.exists():
        pytest.skip("needs release 0.2.0, which `scripts/test --all` builds where the git history has it")
    assert run("--version", program=[path]).stdout == "towline 0.2.0\n"
    return [path]
