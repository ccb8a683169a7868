"""The manifests for winget and Scoop."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from support.towline import ROOT

DOWNLOADS = "https://downloads.example/towline"


@pytest.fixture
def archive():
    return next((ROOT / "dist").glob("*.zip"))


@pytest.fixture
def manifests(archive, tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/write_manifests.py", archive, DOWNLOADS + "/", tmp_path],
                   check=True)
    winget = [yaml.safe_load(path.read_text()) for path in (tmp_path / "winget").iterdir()]
    scoop = json.loads((tmp_path / "towline.json").read_text())
    return {"scoop": scoop, **{each["ManifestType"]: each for each in winget}}


def test_they_name_the_zip_its_hash_and_the_program_in_it(manifests, archive):
    scoop, installer = manifests["scoop"]["architecture"]["64bit"], manifests["installer"]["Installers"][0]
    assert scoop["url"] == installer["InstallerUrl"] == f"{DOWNLOADS}/{archive.name}"
    assert f"{scoop['hash']}  {archive.name}\n" in (ROOT / "dist/SHA256SUMS").read_text()
    assert installer["InstallerSha256"].lower() == scoop["hash"]
    with zipfile.ZipFile(archive) as unpacked:
        assert {f"{scoop['extract_dir']}/{manifests['scoop']['bin']}",
                manifests["installer"]["NestedInstallerFiles"][0]["RelativeFilePath"].replace("\\", "/")
                } <= set(unpacked.namelist())


def test_they_follow_their_schemas(manifests):
    if "TOWLINE_SCHEMAS" not in os.environ:
        pytest.skip("needs TOWLINE_SCHEMAS, a folder with Scoop's schema.json and winget's manifest.*.1.9.0.json")
    jsonschema = pytest.importorskip("jsonschema")
    assert len(manifests) == 4
    for kind, manifest in manifests.items():
        path = Path(os.environ["TOWLINE_SCHEMAS"], "schema.json" if kind == "scoop" else f"manifest.{kind}.1.9.0.json")
        jsonschema.validate(manifest, json.loads(path.read_text(encoding="utf-8-sig")))
