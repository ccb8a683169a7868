"""Reads as much of a handover as leads to the records of its streams. docs/internals/handover.md has the format."""

import io


class Fields(io.BytesIO):
    def number(self, size=4):
        return int.from_bytes(self.read(size))

    def record(self):
        """Also reads `bytes`, which have a length too."""
        return Fields(self.read(self.number()))

    def records(self):
        return [self.record() for _ in range(self.number())]

    def skip(self, *fields):
        """Each is a size, "?SIZE" for an optional value, "record" or "records"."""
        for field in fields:
            if isinstance(field, int):
                self.read(field)
            elif field.startswith("?"):
                self.read(self.number(1) * int(field[1:]))
            else:
                getattr(self, field)()
        return self

    def without_sockets(self, count):
        """The whole record, less the ids of sockets that come next, since each program has its own."""
        return self.getvalue()[:self.tell()] + self.skip(8 * count).read()


def stream_records(state):
    """Each Stream of a gateway, and then each TunnelStream."""
    handover = Fields(state).skip(18).record().skip("record", 8, "?1", 24, "?4", "?4", "records", "records")
    streams = handover.record().skip(16, "record", 8, "records", "records").records()
    found = [each.skip(12, "record", 6, "record", 6, 8, "record").without_sockets(2) for each in streams]
    for agent in handover.record().records():
        session = agent.skip("record", 32, "record", 16).record()
        found += [each.skip(*["record"] * 4, 8, "record", "record").without_sockets(1)
                  for each in session.skip("record", 8).records()]
    return found
