# shellcheck shell=bash
# What the scripts share. Sourcing this moves to the top of the source tree.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Whether what a Debian package provides is here, however it was installed.
have() {
  case $1 in
    g++) command -v "${CXX:-g++}" ;;
    ninja-build) command -v ninja ;;
    liburing-dev) pkg-config --exists liburing ;;
    libfmt-dev) pkg-config --exists fmt ;;
    catch2) pkg-config --exists catch2 ;;
    libllhttp-dev) pkg-config --exists libllhttp || [[ -f /usr/share/llhttp/llhttp.c ]] ;;
    libboost-dev) [[ -f /usr/include/boost/asio.hpp ]] ;;
    libcurl4-openssl-dev) pkg-config --exists libcurl ;;
    g++-*) command -v "${1#g++-}-g++" ;;
    qemu-system-x86) command -v qemu-system-x86_64 ;;
    qemu-user) command -v qemu-aarch64 ;;
    redis-tools) command -v redis-cli && command -v redis-benchmark ;;
    lib* | llvm-* | python3-* | *-dev)
      [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1") == installed ]]
      ;;
    *) command -v "$1" ;;
  esac >/dev/null 2>&1
}

# shellcheck disable=SC2034 # The scripts use it.
build_packages=(g++ meson ninja-build pkg-config liburing-dev libfmt-dev)
# shellcheck disable=SC2034 # For <goro/tls.hpp> and the HTTP sample.
server_packages=(libssl-dev libllhttp-dev)
# shellcheck disable=SC2034 # For <goro/asio.hpp> and samples/embed.
embed_packages=(libasio-dev libboost-dev libcurl4-openssl-dev libuv1-dev)

# need PACKAGE...: installs those that are missing.
need() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  for package in "$@"; do
    have "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  if ! have apt-get || ! have "${apt[0]}"; then
    echo "Install these, or your system's equivalents, and run this again: ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing ${missing[*]}"
  "${apt[@]}" update
  if apt-cache show libcatch2-dev >/dev/null 2>&1; then # Its name since version 3.
    missing=("${missing[@]/#catch2/libcatch2-dev}")
  fi
  if ! apt-cache show libllhttp-dev >/dev/null 2>&1; then # Debian 12 has its C source in this.
    missing=("${missing[@]/#libllhttp-dev/node-llhttp}")
  fi
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
}

# configure DIRECTORY [MESON OPTION...]: sets up a build, and prints only what went wrong.
configure() {
  local log again=()
  [[ ! -f $1/build.ninja ]] || again=(--reconfigure)
  if ! log=$(meson setup "${again[@]}" "$@" 2>&1); then
    echo "$log" >&2
    exit 1
  fi
  grep WARNING <<<"$log" >&2 || true
}

# whole_number VALUE NAME
whole_number() {
  [[ ! $1 =~ ^(0|[1-9][0-9]*)$ ]] || return 0
  echo "$2 must be a whole number, not '$1'" >&2
  exit 2
}

# build_targets DIRECTORY TARGET...: JOBS files at a time.
build_targets() { ninja -C "$1" -j "${JOBS:-$(nproc)}" -k 0 "${@:2}"; }

# The rest is about the runtime's own tests, which are the Meson suite "unit".

# With all of these, none is left out.
unit_packages=("${build_packages[@]}" catch2 libssl-dev libasio-dev python3)

# unit_programs DIRECTORY
unit_programs() {
  meson introspect --tests "$1" | jq -r '.[] | select(.suite | index("goro:unit")) | .cmd[0]' |
    sort -u
}

# build_unit_tests DIRECTORY [MESON OPTION...]: MERGE_TESTS=false is quicker while editing tests.
build_unit_tests() {
  local targets
  need meson ninja-build pkg-config jq
  configure "$1" -Dtests=auto -Dsamples=disabled -Dbenchmarks=disabled -Doptimization=0 \
    -Ddebug=false -Dmerge_tests="${MERGE_TESTS:-true}" "${@:2}"
  mapfile -t targets < <(unit_programs "$1" | xargs realpath -m --relative-to "$1")
  build_targets "$1" "${targets[@]}"
}

# The system's compiler at -O2, with nothing special.
ordinary_build=${BUILD_DIR:-build/unit}
build_ordinary() {
  need "${unit_packages[@]}"
  build_unit_tests "$ordinary_build" -Dwerror=true -Doptimization=2
}

# run_unit_tests DIRECTORY [OPTION OF MESON TEST...]: all of them, or those that TESTS names.
run_unit_tests() {
  local names
  read -ra names <<<"${TESTS:-}"
  meson test -C "$1" --no-rebuild --suite unit --print-errorlogs "${@:2}" "${names[@]}"
}
