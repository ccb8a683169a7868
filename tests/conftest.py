import contextlib
import re

import pytest

pytest.register_assert_rewrite("support")

from support.network import Network  # noqa: E402
from support.towline import WINDOWS, Towline  # noqa: E402
from support.wire import Server, free_port, fresh_address  # noqa: E402


def pytest_collection_modifyitems(items):
    other_platform = "linux" if WINDOWS else "windows"
    items[:] = [item for item in items if not item.get_closest_marker(other_platform)]


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def server(cleanup):
    """Makes a Server, which does not listen yet."""
    return lambda *args: cleanup.enter_context(contextlib.closing(Server(*args)))


@pytest.fixture
def start(cleanup, tmp_path):
    """Starts towline with these arguments, and waits until it listens."""
    def start(*args, wait=True, **options):
        relay = Towline(tmp_path / f"stderr-{len(list(tmp_path.iterdir()))}", args, **options)
        cleanup.callback(lambda: print(relay.log[-20000:]))
        cleanup.callback(relay.close)
        if wait:
            relay.wait_log("listening: ")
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


@pytest.fixture(params=["copy"] if WINDOWS else ["splice", "copy"])
def pump(request):
    return request.param


@pytest.fixture
def relay_to(forward, pump):
    """`forward`, once with each pump."""
    return lambda *args, **options: forward(*args, *(["--no-splice"] if pump == "copy" else []), **options)


@pytest.fixture
def stream(relay_to, server):
    """A relay, and the client's and the target's end of one stream through it."""
    target = server().listen()
    relay = relay_to(target)
    return relay, relay.connect(), target.accept()


@pytest.fixture
def own_network(cleanup):
    """Moves the test into a network of its own, where any address and port is free and nothing leads out."""
    network = cleanup.enter_context(contextlib.closing(Network()))
    return cleanup.enter_context(network.entered())
