<#
.SYNOPSIS
Takes this Windows host through docs/tasks/wsl.md, with a service and a port of its own, and removes both again.

.DESCRIPTION
Run it in an ordinary terminal. Windows asks twice for an administrator, for the firewall.
It runs `wsl --shutdown`, which ends all that runs in any distro. The distro needs perl, as Debian and Ubuntu have it.

.EXAMPLE
powershell -ExecutionPolicy Bypass -File follow-wsl-page.ps1 -Towline .\towline.exe -Address 192.168.1.20
#>
param(
    [Parameter(Mandatory)] [string] $Towline,
    # This host's IPv4 address on the LAN.
    [Parameter(Mandatory)] [ipaddress] $Address,
    # The default distro, if left out.
    [string] $Distro,
    [int] $Port = 26443,
    [string] $Name = 'check'
)
Set-StrictMode -Version 3
$ErrorActionPreference = 'Stop'
$env:WSL_UTF8 = '1'
$target = if ($Distro) { "wsl:$Distro" } else { 'wsl' }
$ports = '--port', "$Port", '--port', "$Port/udp"

function Invoke-Program([string] $Program, [string[]] $Words) {
    $output = & $Program @Words
    if ($LASTEXITCODE -ne 0) { throw "$Program $Words ended with ${LASTEXITCODE}:`n$($output -join "`n")" }
    $output
}

# In base64, since Windows PowerShell 5.1 does not pass quotes on to a program.
function Invoke-InGuest([string] $Script) {
    $encoded = [Convert]::ToBase64String([Text.Encoding]::UTF8.GetBytes($Script.Replace("`r", '')))
    $choice = @(if ($Distro) { '--distribution', $Distro })
    Invoke-Program wsl.exe ($choice + '--exec', '/bin/sh', '-c', "echo $encoded | base64 -d | sh -e")
}

function Assert-Same([string] $What, [string] $Sent, [string] $Received) {
    if ($Sent -ne $Received) { throw "${What}: sent $Sent, but received $Received" }
    "ok: $What, $Sent"
}

function Get-Hash([byte[]] $Bytes) {
    [BitConverter]::ToString([Security.Cryptography.SHA256]::Create().ComputeHash($Bytes)).Replace('-', '').ToLower()
}

# Returns the process id of a server that echoes TCP and UDP, for ten minutes at most.
function Start-Echo {
    Invoke-InGuest (@'
perl -MIO::Socket::INET -MIO::Select -MPOSIX -e '
  $tcp = IO::Socket::INET->new(LocalPort => PORT, Listen => 8, ReuseAddr => 1) or die $!;
  $udp = IO::Socket::INET->new(LocalPort => PORT, Proto => "udp") or die $!;
  $SIG{HUP} = $SIG{PIPE} = $SIG{CHLD} = "IGNORE";
  if ($pid = fork) { print $pid; exit }
  setsid; close STDIN; close STDOUT; close STDERR; alarm 600;
  while (1) {
    for (IO::Select->new($tcp, $udp)->can_read) {
      if ($_ == $udp) { $peer = recv $udp, $bytes, 65536, 0; send $udp, $bytes, 0, $peer; next }
      $client = $tcp->accept or next;
      unless (fork) { close $tcp; close $udp; alarm 60; print $client $bytes while sysread $client, $bytes, 65536; exit }
      close $client;
    }
  }'
'@).Replace('PORT', "$Port")
}

function Test-FromHost {
    $sent = [byte[]]::new(4MB)
    [Random]::new().NextBytes($sent)
    $received = [IO.MemoryStream]::new()
    $tcp = [Net.Sockets.TcpClient]::new("$Address", $Port)
    try {
        $tcp.ReceiveTimeout = 60000
        $stream = $tcp.GetStream()
        $writing = $stream.WriteAsync($sent, 0, $sent.Length)
        $piece = [byte[]]::new(64KB)
        while ($received.Length -lt $sent.Length -and ($count = $stream.Read($piece, 0, $piece.Length)) -gt 0) {
            $received.Write($piece, 0, $count)
        }
        $writing.Wait()
    } finally { $tcp.Close() }
    Assert-Same 'TCP from the host' (Get-Hash $sent) (Get-Hash $received.ToArray())

    # Eight at a time and of one size, so that towline can join them.
    $received.SetLength(0)
    $udp = [Net.Sockets.UdpClient]::new("$Address", $Port)
    try {
        $udp.Client.ReceiveTimeout = 10000
        for ($first = 0; $first -lt 256; $first += 8) {
            foreach ($number in $first..($first + 7)) { $null = $udp.Client.Send($sent, 1200 * $number, 1200, 'None') }
            foreach ($number in 1..8) {
                $count = $udp.Client.Receive($piece)
                if ($count -ne 1200) { throw "UDP from the host: a datagram of 1200 bytes came back with $count" }
                $received.Write($piece, 0, $count)
            }
        }
    } finally { $udp.Close() }
    Assert-Same 'UDP from the host' (Get-Hash $sent[0..(256 * 1200 - 1)]) (Get-Hash $received.ToArray())
}

# A pod reaches the API that way.
function Test-FromGuest {
    foreach ($protocol in 'tcp', 'udp') {
        $sent, $received = Invoke-InGuest (@'
bytes=$(head -c 150000 /dev/urandom | base64)
echo "$bytes" | sha256sum | cut -c 1-64
echo "$bytes" | perl -MIO::Socket::INET -e '
  alarm 30;
  $relay = IO::Socket::INET->new(PeerAddr => "RELAY", Proto => "PROTOCOL") or die $!;
  while ($left = read STDIN, $piece, 1200) {
    syswrite $relay, $piece;
    while ($left > 0) { $left -= sysread($relay, $piece, 1200) || die $!; print $piece }
  }' | sha256sum | cut -c 1-64
'@).Replace('RELAY', "${Address}:$Port").Replace('PROTOCOL', $protocol)
        Assert-Same "$($protocol.ToUpper()) from the guest" $sent $received
    }
}

function Test-Traffic {
    $echo = Start-Echo
    try {
        Test-FromHost
        Test-FromGuest
        $report = Invoke-Program $Towline (@('doctor', $target, '--json') + $ports) | Out-String | ConvertFrom-Json
        "ok: doctor, $(@($report.checks | Where-Object status -EQ ok).Count) of $($report.checks.Count) checks without a note"
    } finally { Invoke-InGuest "kill $echo" }
}

function Find-Service {
    $listing = Invoke-Program $Towline 'service', 'list', '--json' | Out-String | ConvertFrom-Json
    $listing.services | Where-Object name -EQ "towline-$Name"
}

if (Find-Service) { throw "towline-$Name is installed already. Choose another -Name." }
try {
    Invoke-Program $Towline (@('service', 'install', '--name', $Name, '--', 'forward', $target, '--drain=1s') + $ports)
    Test-Traffic
    Invoke-Program wsl.exe '--shutdown'
    'ok: wsl --shutdown'
    Test-Traffic
    Invoke-Program $Towline 'service', 'stop', '--name', $Name
    if ((Find-Service).state -eq 'running') { throw 'the service still runs' }
    Invoke-Program $Towline 'service', 'start', '--name', $Name
    Test-Traffic
} finally {
    Invoke-Program $Towline 'service', 'uninstall', '--name', $Name
}
if (Find-Service) { throw 'the service is still listed' }
'Every step has passed.'
