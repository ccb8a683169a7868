# shellcheck shell=bash
# Shared by the scripts beside it: finds the project, installs packages, builds.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
SCRIPT=$(realpath "$0")
CACHE=${TOWLINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/towline}
# The distribution's own, since that is the one that sees the distribution's packages.
PYTHON=/usr/bin/python3
export ROOT CACHE PYTHON PYTHONDONTWRITEBYTECODE=1

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    echo "error: this needs root, and there is no sudo. As root, run: $*" >&2
    return 1
  fi
}

# wait_turn NAME: until this shell ends, others that ask for NAME wait.
wait_turn() {
  local lock
  mkdir -p "$CACHE"
  exec {lock}>"$CACHE/$1.lock"
  flock "$lock"
}

# install_packages NAME...: those that are missing.
install_packages() (
  if ! command -v dpkg-query >/dev/null; then
    echo "note: this is not Debian or Ubuntu; assuming that you have the equivalents of: $*" >&2
    return
  fi
  wait_turn packages
  local name missing=()
  for name; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}" >&2
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
)

LIBRARIES=(libuv1-dev libssl-dev libspdlog-dev libfmt-dev libcli11-dev libtomlplusplus-dev nlohmann-json3-dev doctest-dev
  libyaml-dev libwslay-dev zlib1g-dev node-llhttp libutfcpp-dev)

# For the libraries that the scripts build from source; scripts/cmake/hardening.cmake has towline's own.
HARDENING=(-fstack-protector-strong -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -D_GLIBCXX_ASSERTIONS)

install_build_packages() {
  install_packages g++ make cmake ninja-build pkg-config "${LIBRARIES[@]}"
}

# cached NAME PACKAGE...: a directory named after the running script and the libraries, so that a change makes a new one.
cached() {
  echo "$CACHE/$1-$({ dpkg-query -W "${LIBRARIES[@]}" "${@:2}" && cat "$SCRIPT" - <<<"${HARDENING[*]}"; } |
    sha256sum | cut -c1-12)"
}

# fetch_source PACKAGE: unpacks the distribution's signed source into ./PACKAGE, with an apt state of its own.
fetch_source() {
  local file version apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$PWD/parts"
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o "APT::Sandbox::User=$(id -un)")
  mkdir -p parts lists/partial cache/archives/partial
  for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
    [[ ! -f $file ]] || sed -E 's/^Types:.*/Types: deb-src/; /^deb-src /d; s/^deb /deb-src /' "$file" >"parts/${file##*/}"
  done
  "${apt[@]}" update || true # a third-party repository may have no sources
  # The newest that downloads whole: an index can list files that its mirror lacks.
  for version in $(apt-cache "${apt[@]:2}" madison "$1" | awk '/Sources$/ { print $3 }' | sort -rV); do
    rm -f ./*.dsc
    if "${apt[@]}" source --download-only "$1=$version"; then
      echo "Using $1 $version"
      dpkg-source -q --no-check -x ./*.dsc "$1"
      return
    fi
  done
  echo "error: cannot download the source package $1. Check that apt's mirror has sources." >&2
  return 1
}

# Unpacks ./aria2, which has its author's copy of wslay. Some mirrors lack wslay's own source package.
fetch_wslay() { fetch_source aria2; }

# configure DIRECTORY [CMAKE_ARGUMENT...]: a directory that exists keeps its generator.
configure() {
  local directory=$1 generator=(-G Ninja)
  shift
  [[ ! -f $directory/CMakeCache.txt ]] || generator=()
  cmake -S "$ROOT" -B "$directory" "${generator[@]}" "$@" >/dev/null
}

# build DIRECTORY TARGET [CMAKE_ARGUMENT...]: writes to stderr only, so that stdout stays towline's.
build() {
  local directory=$1 target=$2
  shift 2
  install_build_packages
  configure "$directory" "$@"
  cmake --build "$directory" --target "$target" --parallel "$(nproc)" >&2
}
