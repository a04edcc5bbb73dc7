# Shared by the scripts: common paths, and functions that install dependencies and set up builds.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/klamm
venv=$cache/venv
libraft_version=0.22.1
PATH=$PATH:$cache/bin:/usr/sbin

die() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    else
        command -v sudo >/dev/null || die "run this as root, or install sudo: $*"
        sudo "$@"
    fi
}

# Whether this machine has a command or a path; or, after "pc:", "py:" or "sasl:", a pkg-config
# module, a Python module or a cyrus-sasl plug-in.
has() {
    case $1 in
    pc:*) pkg-config --exists "${1#pc:}" 2>/dev/null ;;
    py:*) python3 -c "import ${1#py:}" 2>/dev/null ;;
    sasl:*) compgen -G "/usr/lib*/sasl2/lib${1#sasl:}.so" >/dev/null ||
        compgen -G "/usr/lib/*/sasl2/lib${1#sasl:}.so" >/dev/null ;;
    /*) [ -e "$1" ] ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

# Each argument is THING=PACKAGE: an argument for `has`, and the Debian package that provides it.
# Installs the missing packages. Without apt, it lists them and exits.
need() {
    local pair missing=()
    for pair in "$@"; do
        has "${pair%%=*}" || missing+=("${pair#*=}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    has apt-get || die "install your system's equivalents of these Debian packages: ${missing[*]}"
    echo "Installing ${missing[*]}" >&2
    as_root apt-get update -qq >&2 || echo "Some package lists could not be updated." >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qq -y \
        --no-install-recommends "${missing[@]}" >&2
}

# unpack PACKAGE DIRECTORY
unpack() {
    (cd "$2" && apt-get download -qq "$1" 2>/dev/null && dpkg-deb -x ./*.deb .)
}

# Like `need PROGRAM=PACKAGE`, for a package that would start a daemon if it were installed: the
# program is unpacked into the cache, which is on the path.
need_unpacked() {
    ! has "$1" || return 0
    has apt-get || die "install $1, which Debian has in its package $2"
    local scratch
    scratch=$(mktemp -d)
    # Only refreshing the package lists takes root.
    if ! unpack "$2" "$scratch"; then
        as_root apt-get update -qq >&2 || true
        unpack "$2" "$scratch" || die "cannot download the package $2"
    fi
    install -D "$scratch/usr/bin/$1" "$cache/bin/$1"
    rm -rf "$scratch"
}

# need_conda NAME PACKAGE...: installs programs that Debian lacks from conda-forge, into
# $cache/NAME/bin.
need_conda() {
    local prefix=$cache/$1
    shift
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || return 0
    has micromamba || die "install micromamba, which is needed to fetch $*"
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2
    echo "$*" >"$prefix/.packages"
}

has_libraft() {
    pkg-config --atleast-version="$libraft_version" raft 2>/dev/null
}

# Any arguments are for scripts/install-libraft.
# shellcheck disable=SC2120 # Most callers have none.
need_build_tools() {
    need cc=gcc '/usr/include/stdio.h=libc6-dev' meson=meson ninja=ninja-build \
        pkg-config=pkg-config python3=python3 \
        pc:libuv=libuv1-dev pc:openssl=libssl-dev pc:libsasl2=libsasl2-dev \
        pc:zlib=zlib1g-dev pc:libisal=libisal-dev pc:liblz4=liblz4-dev pc:libzstd=libzstd-dev \
        pc:snappy=libsnappy-dev pc:libmicrohttpd=libmicrohttpd-dev pc:jansson=libjansson-dev \
        pc:libpcre2-8=libpcre2-dev pc:krb5-gssapi=libkrb5-dev pc:libcurl=libcurl4-openssl-dev \
        pc:expat=libexpat1-dev sasl:plain=libsasl2-modules sasl:gssapiv2=libsasl2-modules-gssapi-mit
    "$root/scripts/install-libraft" "$@"
}

# Leaves the pinned Python packages in $venv.
need_python_tools() {
    need python3=python3 py:ensurepip=python3-venv
    local wanted=$root/tests/requirements.txt
    # --clear, because reusing a venv that another Python created would mix the two installations.
    "$venv/bin/python" -c 'import pip, ssl' 2>/dev/null || python3 -m venv --clear "$venv"
    if ! cmp -s "$wanted" "$venv/requirements.txt"; then
        "$venv/bin/pip" install -q --disable-pip-version-check -r "$wanted" >&2
        cp "$wanted" "$venv/requirements.txt"
    fi
}

# configure DIRECTORY [MESON OPTION]...: sets a build directory up, again if the options changed.
configure() {
    local directory=$root/$1 again=()
    shift
    if [ -f "$directory/build.ninja" ]; then
        [ "$(cat "$directory/.options" 2>/dev/null)" != "$*" ] || return 0
        again=(--reconfigure)
    fi
    local output
    output=$(meson setup "${again[@]}" "$@" "$directory" "$root" 2>&1) || die "$output"
    echo "$*" >"$directory/.options"
}

configure_release() {
    # Naming the option makes a build from before libraft was installed be configured again.
    configure build --buildtype=debugoptimized -Db_lto=true -Db_lto_threads="$(nproc)" \
        -Dlibraft="$(has_libraft && echo enabled || echo disabled)"
}

# configure_sanitized asan|tsan
configure_sanitized() {
    local -A sanitizers=([asan]="address,undefined" [tsan]=thread)
    configure "build-$1" --buildtype=plain -Dc_args="-O1 -g1 -fno-sanitize-recover=all" \
        -Db_sanitize="${sanitizers[$1]}" -Db_lundef=false -Daudit=true -Dwerror=true
}
