# shellcheck shell=bash
# Sourced by the scripts that fetch a program from Debian into Stint's cache directory. The machine's apt
# configuration is left alone, and nothing is installed.
PATH=$PATH:/usr/sbin:/sbin

# shellcheck disable=SC2034  # For the scripts that source this one.
cache=${STINT_CACHE_DIR:-/var/cache/stint}
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

fail() {
    echo "error: $*" >&2
    exit 1
}

# is_at_least OLDEST VERSION
is_at_least() { printf '%s\n' "$1" "$2" | sort --version-sort --check=silent; }

debian_mirror() {
    local mirror
    # shellcheck disable=SC2016  # These are apt's variables.
    mirror=${STINT_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(ORIGIN)|$(LABEL)|$(REPO_URI)' |
        sed -n 's/^Debian|Debian|\(https\?:\)/\1/p' | sed -n 1p)}
    [[ $mirror ]] || fail "apt knows no Debian mirror. Name one in STINT_DEBIAN_MIRROR."
    echo "$mirror"
}

# debian_index deb|deb-src SUITE...: reads the suites' signed indexes into $work, which is removed on exit.
# "${apt[@]}" is then an apt-get that knows only those.
debian_index() {
    local mirror suite
    mirror=$(debian_mirror) || exit
    [[ -e $keyring ]] || fail "$keyring is missing. Install debian-archive-keyring."

    work=$(mktemp --directory)
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$work/lists/partial"
    for suite in "${@:2}"; do
        echo "$1 [signed-by=$keyring] $mirror $suite main"
    done >"$work/sources.list"
    apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$work/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$work/cache"
        -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update --error-on=any >&2 ||
        fail "cannot read Debian's index of ${*:2}. Update debian-archive-keyring, or check the mirror."
}

# debian_unpack DIRECTORY PACKAGE...: apt checks each package against the index.
debian_unpack() {
    local downloads package
    downloads=$(mktemp --directory --tmpdir="$work")
    (cd "$downloads" && "${apt[@]}" download "${@:2}" >&2) || fail "cannot download ${*:2} from Debian."
    mkdir -p "$1"
    for package in "$downloads"/*.deb; do
        dpkg-deb --extract "$package" "$1"
    done
}
