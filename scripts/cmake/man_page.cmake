# Writes the man page from the program's own --help. Usage: cmake -DPROGRAM=... -DPAGE=... -P man_page.cmake

function(describe)
  execute_process(COMMAND ${PROGRAM} ${ARGN} --help OUTPUT_VARIABLE help COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\\" "\\e" text "${help}")
  string(REPLACE "-" "\\-" text "${text}")
  string(STRIP "${text}" text)
  string(JOIN " " name towline ${ARGN})
  file(APPEND ${PAGE} ".SS ${name}\n.nf\n${text}\n.fi\n")
  string(REGEX MATCHALL "commands:(\n  [^\n]*)*" listed "${help}")
  string(REGEX MATCHALL "\n  [a-z][a-z-]*" commands "${listed}")
  foreach(command ${commands})
    string(STRIP "${command}" command)
    describe(${ARGN} ${command})
  endforeach()
endfunction()

file(WRITE ${PAGE} [[
.TH TOWLINE 1
.SH NAME
towline \- make a Kubernetes or Juju controller behind a NAT reachable
.SH DESCRIPTION
.B towline
exposes a controller's TCP ports on this host, and relays them directly or through a reverse tunnel.
It never ends the cluster's TLS.
.SH COMMANDS
]])
describe()
file(APPEND ${PAGE} [[
.SH SIGNALS
SIGHUP reloads the file, and SIGUSR2 upgrades.
SIGINT or SIGTERM closes the ports and lets connections finish; a second one cuts them.
.SH EXIT STATUS
0 on success, 1 on a failure at run time, and 2 on bad usage or configuration.
.SH SEE ALSO
The manual, in share/doc/towline/docs. Its reference/reference.md has every key and metric.
]])
