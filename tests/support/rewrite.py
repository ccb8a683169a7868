"""Runs `towline rewrite` on a text."""

from support.towline import run

ADDR = "192.0.2.10"
K0S = "apiVersion: k0s.k0sproject.io/v1beta1\nkind: ClusterConfig\n"
K0SCTL = "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\n"


def piped(text, *flags, address=ADDR):
    result = run("rewrite", "-", "--address", address, *flags, text=False,
                 input=text.encode() if isinstance(text, str) else text)
    result.stderr = result.stderr.decode()
    return result


def rewritten(text, *flags, **options):
    first = piped(text, *flags, **options)
    assert first.returncode == 0, first.stderr
    assert piped(first.stdout, *flags, **options).stdout == first.stdout
    return first.stdout.decode()
