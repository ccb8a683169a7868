"""Asks a towline program for the names that users and their scripts rely on."""

import re

from support.towline import COMMAND, run


def helps(*parent, program=COMMAND):
    """Each command, as a tuple of words, with its --help."""
    text = run(*parent, "--help", program=program).stdout
    yield parent, text
    for name in re.findall(r"^  ([a-z][a-z-]*)  ", "".join(re.findall(r"commands:((?:\n.+)*)", text)), re.MULTILINE):
        yield from helps(*parent, name, program=program)


def flags_of(text):
    return set(re.findall(r"(?:^  |,)(--?[a-z-]+)", text, re.MULTILINE)) - {"-h", "--help"}


def keys(directory, program=COMMAND):
    """Each section of a file, with the keys that the error for an unknown one lists."""
    for section in ("", "[[route]]", "[gateway]", "[[agent]]"):
        (directory / "keys.toml").write_text(f"{section}\nzzzzzzzz = 1")
        error = run("check", directory / "keys.toml", program=program).stderr
        yield section, re.search(r"keys are (.*)\.", error)[1].split(", ")


def json_fields(value, path=""):
    """The path and the type of each value, such as `.routes[].name: str`."""
    if isinstance(value, dict):
        return {field for key, each in value.items() for field in json_fields(each, f"{path}.{key}")}
    if isinstance(value, list):
        return {path + "[]", *(field for each in value for field in json_fields(each, path + "[]"))}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def metric_names(text):
    """Each family with its type, and each sample's name with its labels' names."""
    samples = re.findall(r"^(\w+)(?:\{(.*)\})? \S+$", text, re.MULTILINE)
    return {*re.findall(r"# TYPE (.*)", text),
            *(f"{name}{{{','.join(re.findall(r'([a-z_]+)=', labels))}}}" for name, labels in samples)}
