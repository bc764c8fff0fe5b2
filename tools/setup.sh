# shellcheck shell=bash
# What tools/demo, tools/check and tools/lint share: installing what is missing, and configuring a build folder.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
builds=$(realpath --canonicalize-missing -- "${ISOMEM_BUILDS:-$root/build}")
missing=() optional=()

say() { printf '== %s\n' "$*"; }
have() { type -P "$1" >/dev/null; }
have_gpu() { nvidia-smi --list-gpus 2>/dev/null | grep '^GPU ' >/dev/null; }
find_nvcc() { type -P nvcc || type -P /usr/local/cuda/bin/nvcc; }
compiles() { "$1" -x "$2" -fsyntax-only - <<<"#include <$3>"; }
have_venv() { python3 -c 'import ensurepip'; }
have_mpi_headers() { pkg-config --exists ompi-c || mpicc --showme:version; }

# need PACKAGE PROBE...: the package is installed only if the probe fails, as the thing may have come from elsewhere.
need() { "${@:2}" &>/dev/null || missing+=("$1"); }

# want PACKAGE PROBE...: the same for a package without which some tests are only skipped.
want() { "${@:2}" &>/dev/null || optional+=("$1"); }

need_to_build() {
    need gcc have "${CC:-cc}"
    need libc6-dev compiles "${CC:-cc}" c stdio.h
    need g++ compiles "${CXX:-c++}" c++ cstdio
    need meson have meson
    need ninja-build have ninja
    need pkg-config have pkg-config
    need libhwloc-dev pkg-config --exists hwloc
    need libopenmpi-dev have_mpi_headers
    need openmpi-bin have mpirun
}

need_to_test() {
    need_to_build
    need python3 have python3
    need cmake have cmake
    need make have make
}

want_network() {
    want libucx-dev pkg-config --exists ucx
    want ucx-utils have ucx_info
    want iproute2 have ip
}

need_to_lint() {
    need git have git
    need clang-format-14 have clang-format-14
    need clang-tidy-14 have clang-tidy-14
    need shellcheck have shellcheck
    need python3-venv have_venv
    want python3-dev compgen -G '/usr/include/python3*/Python.h' # or the extension is passed over
}

install_missing() {
    ((${#missing[@]} + ${#optional[@]})) || return 0
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 -o Dpkg::Use-Pty=0)
    if ((EUID != 0)); then
        # An optional package is not worth a prompt for a password.
        if ((${#missing[@]})); then apt=(sudo "${apt[@]}"); else apt=(sudo -n "${apt[@]}"); fi
    fi
    local install=("${apt[@]}" install -y --no-install-recommends)
    if have apt-get && have "${apt[0]}"; then
        say Installing "${missing[@]}" "${optional[@]}"
        "${apt[@]}" update || true # one dead source fails this, and the packages may be in another
        if "${install[@]}" "${missing[@]}" "${optional[@]}" >/dev/null; then
            missing=() optional=()
        elif ((${#missing[@]} && ${#optional[@]})) && "${install[@]}" "${missing[@]}" >/dev/null; then
            missing=()
        fi
    fi
    ((${#optional[@]} == 0)) || say "Going on without ${optional[*]}"
    optional=()
    ((${#missing[@]})) || return 0
    echo "These Debian packages, or their like, are needed and could not be installed: ${missing[*]}" >&2
    return 1
}

# in_background NICENESS COMMAND...: runs it on whatever cores are idle. await_background gives its output and status.
in_background() {
    background_log=$(mktemp) || exit
    # Bash would start a background job with interrupts ignored.
    (trap - INT QUIT && { renice -n "$1" -p "$BASHPID" &>/dev/null || true; } && "${@:2}") &>"$background_log" &
    background_pid=$!
}

await_background() {
    [[ ${background_pid-} ]] || return 0
    local status=0
    wait "$background_pid" || status=$?
    cat -- "$background_log" && rm -f -- "$background_log"
    background_pid=
    return $status
}

# configure NAME MESON_OPTIONS...: brings $builds/NAME up to date, afresh if the options or the machine have changed.
configure() {
    local folder=$builds/$1 wanted output
    local setup=(meson setup "$folder" "$root" "${@:2}")
    wanted="$root ${*:2} $(find_nvcc || true) $(meson --version) $(nvidia-smi --query-gpu=compute_cap --format=csv 2>&1 || true)"
    wanted+=" $(pkg-config --modversion ucx 2>&1 || true)"
    if [[ -f $folder/configured-for ]]; then
        if [[ -f $folder/build.ninja && $(<"$folder/configured-for") == "$wanted" ]]; then
            setup=(ninja -C "$folder" build.ninja)
        else
            rm -rf -- "$folder"
        fi
    fi
    if ! output=$("${setup[@]}" 2>&1); then
        printf '%s\n' "$output" >&2
        return 1
    fi
    printf '%s\n' "$wanted" >"$folder/configured-for"
}

# build NAME [TARGETS...]. Ninja's default of two more jobs than cores only slows nvcc down.
build() { ninja -C "$builds/$1" -j "$(nproc)" --quiet "${@:2}"; }
