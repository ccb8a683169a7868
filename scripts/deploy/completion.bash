# shellcheck shell=bash
# Completion for towline. The words come from the program, so they are those of the installed version.

_towline() {
  mapfile -t COMPREPLY < <("${COMP_WORDS[0]}" complete ":${COMP_WORDS[COMP_CWORD]}" -- "${COMP_WORDS[@]:1:COMP_CWORD-1}" 2>/dev/null)
}

complete -o default -F _towline towline
