"""What a relay does to VXLAN's packets, directly and through a tunnel."""

import struct

from support.sockets import random_bytes
from support.udp import PORT, TARGET_PORT


def internet_sum(data):
    total = sum(struct.unpack(f"!{(len(data) + 1) // 2}H", data + b"\0" * (len(data) % 2)))
    return total % 0xffff or 0xffff


def vxlan_packet(version, protocol, payload, checksum=None):
    """`checksum` is "unfinished", a number, or None for the right one."""
    segment = bytes(range(1, 13)) + b"\x50\x18\xff\xff" + bytes(4) if protocol == 6 else \
        struct.pack("!4H", 1, 2, 8 + len(payload), 0)
    segment, at = segment + payload, 16 if protocol == 6 else 6
    addresses = random_bytes(8 if version == 4 else 32)
    pseudo = addresses + struct.pack("!HH", protocol, len(segment))
    field = {None: 0xffff - internet_sum(pseudo + segment), "unfinished": internet_sum(pseudo)}.get(checksum, checksum)
    header = struct.pack("!HBBHHHBBH", 0x0800, 0x45, 0, 20 + len(segment), 7, 0x4000, 64, protocol, 0) if version == 4 \
        else struct.pack("!HIHBB", 0x86dd, 6 << 28, len(segment), protocol, 64)
    return b"\x08" + bytes(19) + header + addresses + segment[:at] + struct.pack("!H", field) + segment[at + 2:]


def test_vxlan_shares_a_few_sockets_drops_replies_and_finishes_checksums(path_to, udp):
    target = udp(port=TARGET_PORT)
    path, sources = path_to(target.address[0], ports=f"{PORT}:{TARGET_PORT}/vxlan"), set()
    for number in range(100):
        (client := udp(to=path.address)).send(b"%d" % number)
        data, source = target.take()
        assert data == b"%d" % number
        sources.add(source)
    assert 1 < len(sources) <= 4 and path.flows() == []
    target.sendto(b"reply", source)
    for version, protocol, size in ((4, 6, 1400), (4, 17, 33), (6, 6, 1), (6, 17, 100)):
        right, wrong, unfinished = (vxlan_packet(version, protocol, random_bytes(size), checksum)
                                    for checksum in (None, 1234, "unfinished"))
        for sent, expected in ((unfinished, right), (right, right), (wrong, wrong), (unfinished[:-1], unfinished[:-1])):
            client.send(sent)
            assert target.take()[0] == expected
    assert not client.has_datagram() and path.route("/vxlan")["datagrams"]["to_client"] == 0
