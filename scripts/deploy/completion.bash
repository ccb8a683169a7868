# shellcheck shell=bash
# Completion for towline. Commands and flags come from its own --help, so they are those of the installed version.

_towline() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command=() word words='' help
  local subcommands='/^Subcommands:/,/^$/s/^  ([a-z][a-z-]*) .*/\1/p'
  help=$("${COMP_WORDS[0]}" --help 2>/dev/null)
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ $word == -- ]]; then
      [[ ${command[0]} == service ]] || return 0
      command=()
    elif [[ $help == *Subcommands:*$'\n  '"$word  "* ]]; then
      command+=("$word")
    else
      continue
    fi
    help=$("${COMP_WORDS[0]}" "${command[@]}" --help 2>/dev/null)
  done
  case $previous in
    --preset) words=$(sed -En 's/^  --preset NAME +(.*) or (.*);.*/\1 \2/p' <<<"$help" | tr -d ,) ;;
    --for) words='kubectl join logs pods juju talosctl' ;;
    --health) words='off tcp tls https' ;;
    --encrypt) words='auto always never' ;;
    --log-level | log-level) words='debug info warning error off' ;;
    --log-format) words='text json' ;;
    bootstrap) words='juju k0s kubeadm' ;;
    --) words='forward gateway agent run' ;;
    --log-file | --state-dir) ;;
    help) words=$("${COMP_WORDS[0]}" --help | sed -En "$subcommands") ;;
    *) words=$(sed -En "$subcommands" <<<"$help") ;;
  esac
  [[ $current != -* ]] || words=$(sed -En 's/^  (-[a-z],)?(--[a-z-]+).*/\2/p' <<<"$help")
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _towline towline
