"""The docs, the man page and the completion agree with the program."""

import re
import shlex
import subprocess
import sys

import pytest
from support import interface
from support.interface import flags_of
from support.towline import BINARY, ROOT, run

pytestmark = pytest.mark.linux
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*/*.md"))]}
REFERENCE = PAGES[ROOT / "docs/reference/reference.md"]


@pytest.fixture(scope="module")
def helps():
    return dict(interface.helps())


def test_every_command_has_an_example_and_is_in_the_reference_and_the_man_page(helps):
    man = (BINARY.parent / "towline.1").read_text().replace("\\-", "-")
    for command, text in helps.items():
        name = " ".join(["towline", *command])
        assert re.search(rf"^  (sudo )?{name} ?", text, re.MULTILINE) and f"`{name}" in REFERENCE and name in man
        assert [flag for flag in flags_of(text) if not re.search(rf"{flag}\b", REFERENCE) or flag not in man] == []


def test_every_key_and_metric_is_in_the_reference(managed, server, tmp_path):
    keys = [key for _, keys in interface.keys(tmp_path) for key in keys]
    relay = managed()
    metrics = re.findall(r"# TYPE (\w+)", relay.write(relay.route(server())).start().get("/metrics")[1])
    assert len(keys) > 30 and len(metrics) > 10
    words = keys + metrics + list(relay.status())
    assert [word for word in words if not re.search(rf"`\[*{word}\]*`", REFERENCE)] == []


def test_the_reference_lists_no_metric_that_is_gone(managed, server):
    relay = managed()
    metrics = re.findall(r"# TYPE (\w+) (\w+)", relay.write(relay.route(server())).start().get("/metrics")[1])
    assert sorted(re.findall(r"^\| `(towline_\w+)` \| (\w+)", REFERENCE, re.MULTILINE)) == sorted(metrics)


def test_the_architecture_page_names_only_what_exists():
    page = PAGES[ROOT / "docs/internals/architecture.md"]
    source = "".join(path.read_text() for folder in ("config", "proxy", "tls") for path in (ROOT / folder).rglob("*pp"))
    paths = re.findall(r"`((?:config|proxy|tls|tests|docs|scripts)/[\w/.]*)`", page)
    methods = re.findall(r"`(?:\w+::)*([A-Z]\w+)::(\w+)`", page)
    assert len(paths) > 30 and len(methods) > 30
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert [(owner, name) for owner, name in methods if f"{owner}::{name}(" not in source] == []


def test_the_examples_are_valid(own_network, helps, tmp_path):
    text = "\n".join([*PAGES.values(), *helps.values()]).replace("\\\n", " ")
    examples = [shlex.split(re.split(r"  +|\||>", line.strip())[0], comments=True) for line in
                re.findall(r"^ +(?:\$ |sudo |.* \| )?(?:towline|scripts/run) +([a-z].*)", text, re.MULTILINE)]
    assert len(examples) > 50
    for words in examples:
        command = tuple(words[:2]) if tuple(words[:2]) in helps else tuple(words[:1])
        own = words[:words.index("--")] if "--" in words else words
        assert {word for word in own if re.match("--?[a-z]", word)} <= flags_of(helps[command]), words
        relay = words[words.index("--") + 1:] if command == ("service", "install") else words
        if relay[0] in ("forward", "gateway") and not re.search("wsl|kube:|[A-Z]{4}", " ".join(relay)):
            result = run("service", "install", "--dry-run", "--", *relay)
            assert result.returncode == 0, result.stderr
    files = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert files
    for number, content in enumerate(files):
        (path := tmp_path / f"{number}.toml").write_text(content)
        for name in re.findall('token_file *= "(.*)"', content):
            (tmp_path / name).write_text(run("invite", "a", "--address=a.invalid", "--state-dir", tmp_path).stdout)
        assert run("check", path, "--state-dir", tmp_path / "state").returncode == 0, content


@pytest.fixture(scope="module")
def advice(helps):
    """Each text that shows a user a command: the manual, the help, the shipped files and the program's messages."""
    shipped = [path.read_text() for each in ("config/examples", "scripts/deploy") for path in (ROOT / each).rglob("*")
               if path.is_file()]
    messages = [each.decode() for each in re.findall(rb"[\n -~]{12,}", BINARY.read_bytes())]
    assert any("towline service install -- forward" in each for each in messages)
    return [*PAGES.values(), *helps.values(), *shipped, *messages]


def lines_with(pattern, texts):
    return [line for text in texts for line in text.splitlines() if re.search(pattern, line)]


def test_no_advice_puts_a_token_where_the_process_list_shows_it(advice):
    assert len(lines_with("agent .*--token-file", advice)) > 3
    assert lines_with(r"agent\b.* --token[ =]|with --token(?!-)|TOWLINE_TOKEN=", advice) == []


def test_only_the_section_that_needs_it_opens_the_kubelets_port(advice):
    opens = r"(-p|--port|ports\s*=).*\b10250\b"
    section = PAGES[ROOT / "docs/tasks/pods.md"].split("\n### The kubelet\n")[1].split("\n##")[0]
    assert lines_with(opens, advice) == lines_with(opens, [section]) != []


def test_no_example_overwrites_a_file(advice):
    """The file of a token or of a WireGuard key may be replaced, as those are."""
    writes = lines_with(r"^ +(sudo |echo |towline |k0s |kubectl |microk8s |cp |mv |cat )", advice)
    writes = lines_with(r" >(?![>&])(?! *(\S+\.(token|wg)|/dev/null))|(^|\|) +(sudo )?(tee|cp|mv|install) ", writes)
    assert writes and [line for line in writes if not re.search("--backup|--no-clobber|test -e|tee -a", line)] == []


def test_the_published_figures_follow_from_their_samples():
    page = PAGES[ROOT / "docs/reference/performance.md"] + PAGES[ROOT / "docs/reference/benchmarks.md"]
    ratio = r"\d+\.\d\dx"
    reports = {path.stem: subprocess.check_output([sys.executable, "-B", ROOT / "perf/report.py", path], text=True)
               for path in (ROOT / "docs/reference/performance").glob("*.json")}
    assert {"relay", "tunnel"} <= reports.keys()
    for report in reports.values():
        parts = re.findall(r"\|.*", report)
        assert parts and [part for part in parts if part not in page] == []
    assert set(re.findall(ratio, PAGES[ROOT / "README.md"])) <= set(re.findall(ratio, page))


def test_links_lead_somewhere():
    for path, text in {**PAGES, **{path: path.read_text() for path in ROOT.glob("*.md")}}.items():
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            content = (path.parent / (target or path.name)).read_text()
            headings = [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-"))
                        for each in re.findall("#+ (.*)", content)]
            assert not anchor or anchor in headings, f"{path.name}: {target}#{anchor}"
