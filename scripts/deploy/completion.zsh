#compdef towline
# Completion for towline. The words come from the program, so they are those of the installed version.

local -a offered=(${(f)"$($words[1] complete ":$PREFIX" -- "${(@)words[2,CURRENT-1]}" 2>/dev/null)"})
if (( $#offered )); then compadd -a offered; else _files; fi
