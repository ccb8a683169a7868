# shellcheck shell=bash
# Shared by the scripts beside it: finds the project, installs packages, builds.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
SCRIPT=$(realpath "$0")
BUILD=${TOWLINE_BUILD:-$ROOT/build}
PERF_BUILD=$BUILD-perf
CACHE=${TOWLINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/towline}
# The distribution's own, since that is the one that sees the distribution's packages.
PYTHON=/usr/bin/python3
export ROOT BUILD CACHE PYTHON PYTHONDONTWRITEBYTECODE=1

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

# Debian 12 and Ubuntu 24.04 have llhttp only as C sources, in a package for Node.js.
LLHTTP=libllhttp-dev
! grep -qsE 'CODENAME=(bookworm|noble)' /etc/os-release || LLHTTP=node-llhttp
LIBRARIES=(libuv1-dev libssl-dev libspdlog-dev libfmt-dev libcli11-dev libtomlplusplus-dev nlohmann-json3-dev doctest-dev
  libyaml-dev libwslay-dev zlib1g-dev "$LLHTTP" libutfcpp-dev)

# For the libraries that the scripts build from source; scripts/cmake/hardening.cmake has towline's own.
HARDENING=(-fstack-protector-strong -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -D_GLIBCXX_ASSERTIONS)

install_build_packages() {
  install_packages g++ make cmake ninja-build pkg-config "${LIBRARIES[@]}"
}

# cached NAME PACKAGE...: a directory named after the running script and the libraries, so that a change makes a new one.
cached() {
  echo "$CACHE/$1-$({ dpkg-query -W "${LIBRARIES[@]}" "${@:2}" && cat "$SCRIPT" "$ROOT/scripts/sources.txt" - <<<"${HARDENING[*]}"; } |
    sha256sum | cut -c1-12)"
}

# fetch_source NAME: unpacks the release that scripts/sources.txt pins into ./NAME. It tries the Debian mirrors that apt
# uses, then the one in TOWLINE_DEBIAN_MIRROR, and then the project's own site.
fetch_source() {
  local sha256 in_pool upstream url mirrors
  read -r _ sha256 in_pool upstream < <(grep "^$1 " "$ROOT/scripts/sources.txt")
  # shellcheck disable=SC2016 # that is apt's placeholder
  mapfile -t mirrors < <(apt-get indextargets --format '$(REPO_URI)' | sort -u)
  for url in "${mirrors[@]/%/$in_pool}" ${TOWLINE_DEBIAN_MIRROR:+"$TOWLINE_DEBIAN_MIRROR/$in_pool"} ${upstream:+"$upstream"}; do
    /usr/lib/apt/apt-helper download-file "$url" "$PWD/$1.tar.gz" "SHA256:$sha256" >/dev/null 2>&1 || continue
    mkdir "$1"
    tar -xf "$1.tar.gz" -C "$1" --strip-components=1 --no-same-owner
    return
  done
  echo "error: cannot download $1 with the SHA-256 of scripts/sources.txt. Name a Debian mirror in" \
    "TOWLINE_DEBIAN_MIRROR, or pin a newer release." >&2
  return 1
}

# wslay's own build would write the header with its version.
fetch_wslay() {
  fetch_source wslay
  cp wslay/lib/includes/wslay/wslayver.h{.in,}
}

# configure DIRECTORY [CMAKE_ARGUMENT...]: a directory that exists keeps its generator.
configure() {
  local directory=$1 generator=(-G Ninja)
  shift
  [[ ! -f $directory/CMakeCache.txt ]] || generator=()
  [[ ${CI:-} != true ]] || set -- -DTOWLINE_WERROR=ON "$@"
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

# build_checked TARGET: with assertions, in $BUILD.
build_checked() {
  build "$BUILD" "$1" -DTOWLINE_ASSERTIONS=ON
}

# build_measured TARGET: as a release, in $PERF_BUILD.
build_measured() {
  build "$PERF_BUILD" "$1" -DTOWLINE_ASSERTIONS=OFF
}
