"""Flags and files, good and bad."""

import codecs

import pytest
from support.towline import ROOT, run
from support.sockets import assert_round_trip, connect, free_port, fresh_address

CLEAN = '''# Büro
max_connections = 100

[[route]]
name = "büro"
preset = ["k0s"]
ports = [30080]
to = ["127.0.0.2"]
bind = "127.0.0.1"
'''


@pytest.fixture
def check(tmp_path):
    def check(content):
        path = tmp_path / "cönfig 設定.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return run("check", path.name, cwd=tmp_path)

    return check


def test_run_serves_every_route_of_a_file(start, server, tmp_path):
    host, targets = fresh_address(), [server().listen(), server().listen()]
    port = free_port(host)
    (tmp_path / "t.toml").write_text("max_connections = 7\n" + "".join(
        f'[[route]]\nbind = "{host}"\nports = {port + n}\nto = " https://{target.label}/ "\n'
        for n, target in enumerate(targets)))
    relay = start("run", tmp_path / "t.toml", "--no-splice")
    assert "copy pump, at most 7 connections" in relay.log
    for n, target in enumerate(targets):
        target.accept()
        with connect((host, port + n)) as client:
            assert_round_trip(client, target.accept())


def test_check_prints_the_routes_and_binds_nothing(check, server):
    taken = server().listen()
    result = check(f'[[route]]\nbind = "{taken.host}"\nports = "{taken.port}:1"\nto = "127.0.0.2"')
    assert (result.returncode, result.stderr) == (0, "")
    assert f"{taken.label} -> 127.0.0.2:1\n" in result.stdout


@pytest.mark.parametrize("path", sorted((ROOT / "config/examples").iterdir()), ids=lambda path: path.name)
def test_the_examples_are_valid(path):
    assert run("check", path).returncode == 0


@pytest.mark.parametrize("content", [
    codecs.BOM_UTF8 + CLEAN.encode(),
    CLEAN.replace("\n", "\r\n"),
    codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
    codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    CLEAN.encode("utf-16-le"),
    CLEAN.encode("cp1252"),
    CLEAN.replace("[30080]", '"30080"').replace("100", '"100"'),
    CLEAN.replace('["k0s"]', '" K0S "').replace('["127.0.0.2"]', '"127.0.0.2 "'),
    CLEAN.replace("[[route]]", "[route]"),
    CLEAN.replace(" ", "\u00a0"),
], ids=["bom", "crlf", "powershell", "utf-16-be", "no mark", "ansi", "strings", "single values", "one table",
        "web page"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(check, content):
    expected = check(CLEAN).stdout
    assert "route büro:\n127.0.0.1:6443 -> 127.0.0.2:6443\n" in expected
    assert check(content).stdout == expected


@pytest.mark.parametrize("content, message", [
    (CLEAN + "alow = 'any'", 'cönfig 設定.toml:10: unknown key "alow"\n  Did you mean "allow"?'),
    (CLEAN.replace("127.0.0.2", "127.0.0.1"), "toml:8: to: target 127.0.0.1:6443 leads back"),
    (CLEAN + "#" * (1 << 20), "larger than 1 MiB"),
    ("a." * 400_000 + "b = 1", "nested too deeply"),
    ("a = " + "{a=" * 300_000, "nested too deeply"),
    (b"\x7fELF\x02\x01\x01\0\0\0\0", "not a text file"),
    ("", "has no route"),
], ids=["misspelt", "loop", "large", "dotted", "nested", "binary", "empty"])
def test_a_bad_file_exits_2(check, content, message):
    result = check(content)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("args, message", [
    (["--log-level", "info"], "no command given"),
    (["forwrd"], 'Did you mean "forward"?'),
    (["forward"], "has no target"),
    (["forward", "127.0.0.2", "--prest", "k0s"], 'Did you mean "--preset"?'),
    (["forward", "127.0.0.2", "-p"], "--port needs a value"),
    (["forward", "127.0.0.2", "-p", "99999"], '--port: "99999" is not a port'),
    (["forward", "127.0.0.2", "--bind", "127.0.0.1:80"], "--bind: "),
    (["forward", "127.0.0.2", "--allow", "privat"], 'Did you mean "private"?'),
    (["forward", "127.0.0.2", "--hold", "soon"], "not a duration"),
    (["forward", "127.0.0.2", "--no-splice=false"], "--no-splice takes no value"),
    (["forward", "127.0.0.2", "--log-level", "loud"], "Choose from debug"),
    (["forward", "127.0.0.2:1", "--preset", "k0s"], "listens on several"),
    (["forward", "a\x1b[2Jb"], r'"a\x1b[2Jb"'),
    (["forward", "127.0.0.2", "--congestion", "cubic; x"], "names no congestion control"),
    (["forward", "127.0.0.2", "--congestion", "cubic" + "_" * 11], "names no congestion control"),
    pytest.param(["forward", "127.0.0.2", "--congestion", "nosuch"], "does not have it", marks=pytest.mark.linux),
    pytest.param(["forward", "127.0.0.2", "--congestion", "cubic"], "only the system", marks=pytest.mark.windows),
    pytest.param(["forward", "127.0.0.2", "--busy-poll"], "not possible on Windows", marks=pytest.mark.windows),
    pytest.param(["forward", "127.0.0.2", "--threads", "2"], "not possible on Windows", marks=pytest.mark.windows),
    (["forward", "127.0.0.2", "--threads", "0"], "neither auto nor a number from 1 to 64"),
    (["forward", "127.0.0.2", "--threads", "65"], "neither auto nor a number from 1 to 64"),
    (["run"], "FILE is required"),
    (["run", "missing.toml"], "cannot read missing.toml: No such file"),
    (["run", "."], "it is a directory"),
    pytest.param(["run", "/dev/zero"], "larger than 1 MiB", marks=pytest.mark.linux),
])
def test_bad_usage_exits_2_with_a_cause_and_a_fix(args, message):
    result = run(*args)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    cause, fix = result.stderr.splitlines()
    assert cause.startswith("error: ") and fix.startswith("  ") and fix.strip()


def test_targets_and_flags_may_be_mixed(start):
    host = fresh_address()
    relay = start("--log-level", "info", "forward", "-p", free_port(host), "127.0.0.2", "--bind", host, "[::1]",
                  "--hold=1s", "127.0.0.3")
    relay.wait_log(r"-> 127.0.0.2:\d+, \[::1\]:\d+, 127.0.0.3:\d+\n")


@pytest.mark.parametrize("args, text", [(["--help"], "forward"), (["forward", "--help"], "--preset"),
                                        (["--version"], "towline 0.")])
def test_help_and_version_go_to_stdout(args, text):
    result = run(*args)
    assert (result.returncode, result.stderr) == (0, "")
    assert text in result.stdout


@pytest.mark.parametrize("line, character", [
    ("forward 127.0.0.2 --preset\u00a0k0s", "U+00A0, a no-break space"), ("forward\u202f127.0.0.2", "U+202F"),
    ("forward 127.0.0.2 \u2013preset k0s", "U+2013, an en dash"), ("doctor 127.0.0.2 \u2014json", "U+2014"),
    ("forward 127.0.0.2 -p 6443\u00a0--no-splice", "U+00A0"), ("forward \u201c127.0.0.2\u201d", "U+201C")])
def test_a_character_that_only_looks_right_is_named(line, character):
    result = run(*line.split(" "))
    assert result.returncode == 2 and character in result.stderr and "Type it again" in result.stderr


@pytest.mark.linux
@pytest.mark.parametrize("words, fix", [("doctor wsl", "towline.exe doctor wsl"),
                                        ("forward 127.0.0.2 --keep-awake", "systemd-inhibit")])
def test_what_is_for_windows_says_so(words, fix):
    result = run(*words.split())
    assert result.returncode == 2 and fix in result.stderr


def test_without_a_word_it_lists_the_commands_by_their_jobs():
    result = run()
    assert (result.returncode, result.stdout) == (2, run("--help").stdout)
    assert "Relay commands:\n  forward " in result.stdout and "Tunnel commands:\n  gateway " in result.stdout
