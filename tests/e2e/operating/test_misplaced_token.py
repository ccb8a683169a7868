"""A token that is pasted in the wrong place is refused, and no part of it is shown or stored."""

import re

import pytest
from support import interface
from support.towline import run

pytestmark = pytest.mark.linux
# Its one dash gives it the form of a range of ports.
TOKEN = "tl1_" + "q" * 12 + "-" + "q" * 90


@pytest.fixture
def is_refused(own_network, tmp_path):
    def is_refused(*args, **environment):
        result = run(*args, cwd=tmp_path, env={"HOME": tmp_path, **environment})
        seen = f"{result.stdout} {result.stderr} {list(tmp_path.rglob('*'))}"
        return result.returncode == 2 and "a token" in result.stderr and "qqqq" not in seen

    return is_refused


def test_as_any_operand_and_after_any_flag(is_refused):
    lines = []
    for command, text in interface.helps():
        flags = set(re.findall(r"^  (?:-\w,)?(--[a-z-]+) [A-Z]", text, re.MULTILINE)) - {"--token"}
        lines += [[*command, *words] for words in ([TOKEN], *([flag, TOKEN] for flag in flags))]
    assert len(lines) > 200
    assert [line[:-1] for line in lines if not is_refused(*line)] == []


def test_as_the_value_of_any_key(is_refused, tmp_path):
    def saved(section, key):
        (tmp_path / "towline.toml").write_text(f"{section}\n{key} = '{TOKEN}'")
        return "towline.toml"

    keys = [(section, key) for section, keys in list(interface.keys(tmp_path)) for key in keys
            if f"[{key}]" not in "[[route]] [gateway] [[agent]]" or section]
    assert len(keys) > 30
    assert [each for each in keys if not is_refused("check", saved(*each))] == []


def test_as_a_path_in_the_environment(is_refused):
    assert is_refused("forward", "kube:lab/web", "-p", "8443", KUBECONFIG=TOKEN)


def test_a_file_whose_name_only_looks_like_one_is_read(tmp_path):
    (tmp_path / TOKEN).write_text("[[route]]\nto = '127.0.0.2:1'\nports = 2")
    assert run("check", TOKEN, cwd=tmp_path).returncode == 0
