"""What a NAT does to a tunnel. Each function returns when the path works again."""

import time

from cluster import HOST

# As on a strict router: nothing gets in unasked, and a connection that it has forgotten dies without a sign.
SHUT = """
table ip shut {
  chain input { type filter hook input priority 0; iifname lan drop; }
  chain forward { type filter hook forward priority 0; ct state invalid drop; ct state new tcp flags != syn drop; }
}
"""
BLACKOUT = "table ip blackout { chain forward { type filter hook forward priority -1; drop; }; }"


def shut(lab):
    lab.host.run("nft", "-f", "-", input=SHUT)


def forget_connections(lab):
    lab.host.run("conntrack", "-F", capture_output=True)


def change_address(lab):
    old = getattr(lab, "outside_address", HOST)
    lab.outside_address = "192.168.77.%d" % (int(old.split(".")[3]) % 200 + 21)
    lab.host.ip(f"addr del {old}/24 dev lan", f"addr add {lab.outside_address}/24 dev lan")


def black_out(lab):
    lab.host.run("nft", "-f", "-", input=BLACKOUT)
    time.sleep(10)  # the fault itself
    lab.host.run("nft", "delete table ip blackout")


def reset_links(lab):
    """Each end gets a reset for the next packet that it sends on a link that exists now."""
    listed = lab.controller.run("ss", "-Htn", "dport", "7443", capture_output=True).stdout
    ports = ", ".join({line.split()[3].split(":")[1] for line in listed.splitlines()})
    rules = "".join(f"tcp {side} {{ {ports} }} reject with tcp reset;" for side in ("sport", "dport"))
    lab.host.run("nft", "-f", "-", input="table ip cut { chain forward { type filter hook forward priority -1; %s }; }"
                 % rules)


FAULTS = [forget_connections, change_address, black_out, reset_links]
