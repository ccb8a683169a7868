name: Release
on:
  push:
    tags: ['v*']
permissions:
  contents: read

jobs:
  packages:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: scripts/package
        env:
          TOWLINE_DOWNLOADS: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
      - name: Check that the tag names this version
        run: test -f "dist/towline-${GITHUB_REF_NAME#v}-windows-x86_64.zip"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag towline* SHA256SUMS LINKED.txt
        env:
          GH_TOKEN: ${{ github.token }}
