"""`towline run` with a file that the test changes, a name of its own, and metrics."""

import http.client
import json
import re
import secrets

from support.towline import native, run
from support.sockets import PATIENCE, free_port, fresh_address


def toml(table):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())


def fresh_name():
    return f"t{secrets.token_hex(6)}"


def status(name):
    result = run("status", "--json", "--name", name)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class ManagedRelay:
    def __init__(self, start, directory):
        self._start, self.name, self.host = start, fresh_name(), fresh_address()
        self.file = directory / f"{self.name}.toml"
        self.address, self.metrics = (self.host, free_port(self.host)), (host := fresh_address(), free_port(host))
        self.process = None

    def route(self, *targets, **keys):
        return {"bind": self.host, "ports": self.address[1], "to": [each.label for each in targets], **keys}

    def write(self, *routes, tail="", **top):
        self.file.write_text(toml({"metrics": "%s:%d" % self.metrics, "drain": "0s", **top}) +
                             "".join(f"[[route]]\n{toml(route)}" for route in routes) + tail)
        return self

    def start(self, *flags, **options):
        self.process = self._start("run", native(self.file), "--name", self.name, *flags, **options)
        self.process.address = self.address
        return self

    def __getattr__(self, name):
        return getattr(self.process, name)

    def try_reload(self):
        return run("reload", "--name", self.name)

    def reload(self):
        result = self.try_reload()
        assert result.returncode == 0, result.stderr

    def status(self):
        return status(self.name)

    def get(self, path):
        connection = http.client.HTTPConnection(*self.metrics, timeout=PATIENCE)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metric(self, name, label=""):
        """The sum of those of its samples that have `label`."""
        found = re.findall(rf"^towline_{name}(\{{.*\}})? (\S+)$", self.get("/metrics")[1], re.MULTILINE)
        values = [float(value) for labels, value in found if label in labels]
        assert values, f"there is no {name} with {label}"
        return sum(values)
