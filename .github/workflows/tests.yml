name: Tests
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test

  build-windows:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: scripts/build-windows
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: build-windows/towline*.exe

  wsl:
    needs: build-windows
    runs-on: windows-2025
    timeout-minutes: 30
    defaults:
      run:
        shell: powershell
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: windows
      - name: Install a distro, with systemd
        run: |
          wsl --install Ubuntu-24.04 --no-launch
          wsl --user root --exec sh -c "printf '[boot]\nsystemd=true\n' > /etc/wsl.conf"
          wsl --shutdown
      - name: Follow the WSL page
        run: |
          Get-NetConnectionProfile | Where-Object IPv4Connectivity -EQ Internet | Set-NetConnectionProfile -NetworkCategory Private
          $address = (Find-NetRoute -RemoteIPAddress 192.0.2.1)[0].IPAddress
          tests\windows\follow-wsl-page.ps1 -Towline .\towline.exe -Address $address
