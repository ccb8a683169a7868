# shellcheck shell=bash
# Shared by the scripts beside it: finds the project, installs packages, builds.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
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

install_build_packages() {
  install_packages g++ make cmake ninja-build pkg-config "${LIBRARIES[@]}"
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

# build_static windows|x86_64|aarch64 TARGET: as the packages have it, in build-PLATFORM.
build_static() {
  local libraries
  libraries=$("$ROOT/scripts/build-libraries" "$1")
  build "$ROOT/build-$1" "$2" --toolchain "$ROOT/scripts/cmake/toolchain_$1.cmake" -DTOWLINE_MERGED=ON \
    "-DTOWLINE_STATIC_LIBRARIES=$libraries"
}
