# Completion for towline. The words come from the program, so they are those of the installed version.

function __towline_words
    set -l before (commandline -opc)
    set -l begun (commandline -ct)
    $before[1] complete ":$begun" -- $before[2..] 2>/dev/null
end

complete -c towline -n '__towline_words | string length -q' -f -a '(__towline_words)'
