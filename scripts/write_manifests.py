"""Writes the manifests of winget and Scoop for the Windows zip. Usage: write_manifests.py ZIP DOWNLOADS DIRECTORY

DOWNLOADS is the address of the folder from which the zip will be served.
"""

import hashlib
import json
import re
import sys
from pathlib import Path

import yaml

SUMMARY = "Makes a Kubernetes or Juju controller in WSL, in a VM or behind a NAT reachable"
IDENTIFIER = "towline.towline"


def winget(version: str, folder: str, url: str, digest: str) -> dict[str, dict[str, object]]:
    """By the name of each file."""
    def manifest(kind: str, **fields: object) -> dict[str, object]:
        return {"PackageIdentifier": IDENTIFIER, "PackageVersion": version, **fields, "ManifestType": kind,
                "ManifestVersion": "1.9.0"}

    return {
        f"{IDENTIFIER}.yaml": manifest("version", DefaultLocale="en-US"),
        f"{IDENTIFIER}.locale.en-US.yaml": manifest(
            "defaultLocale", PackageLocale="en-US", Publisher="The towline project", PackageName="towline",
            License="Apache-2.0", ShortDescription=SUMMARY),
        # Started through winget's usual link, towline.exe would not find towlinew.exe beside itself.
        f"{IDENTIFIER}.installer.yaml": manifest(
            "installer", InstallerType="zip", NestedInstallerType="portable", ArchiveBinariesDependOnPath=True,
            NestedInstallerFiles=[{"RelativeFilePath": f"{folder}\\towline.exe"}],
            Installers=[{"Architecture": "x64", "InstallerUrl": url, "InstallerSha256": digest.upper()}])}


def main(archive: Path, downloads: str, directory: Path) -> None:
    if not re.fullmatch(r"https://\S+", downloads):
        sys.exit(f"error: {downloads!r} is no https:// address. Give that of the folder that will serve the zip.")
    version, url = archive.name.split("-")[1], f"{downloads.rstrip('/')}/{archive.name}"
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    (directory / "winget").mkdir(parents=True)
    for name, manifest in winget(version, archive.stem, url, digest).items():
        (directory / "winget" / name).write_text(yaml.safe_dump(manifest, sort_keys=False))
    scoop = {"version": version, "description": SUMMARY, "homepage": downloads, "license": "Apache-2.0",
             "architecture": {"64bit": {"url": url, "hash": digest, "extract_dir": archive.stem}}, "bin": "towline.exe"}
    (directory / "towline.json").write_text(json.dumps(scoop, indent=4) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
