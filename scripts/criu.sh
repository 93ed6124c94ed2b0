#!/bin/bash
# Makes sure of a CRIU that can save sandboxes: the machine's if it is new enough, or else one built into
# STINT_CACHE_DIR from Debian's source package. Prints its path. The machine's apt configuration is left alone.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

oldest=4.2
built=${STINT_CACHE_DIR:-/var/cache/stint}/criu/criu
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

fail() {
    echo "error: $*" >&2
    exit 1
}

is_new_enough() {
    local version
    version=$(scripts/as-root "$1" --no-default-config --version 2>/dev/null | sed -n 's/^Version: //p') &&
        printf '%s\n' "$oldest" "$version" | sort --version-sort --check=silent
}

for candidate in "$built" "$(command -v criu)"; do
    if is_new_enough "$candidate"; then
        echo "$candidate"
        exit
    fi
done

# shellcheck disable=SC2016  # These are apt's variables.
mirror=${STINT_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(ORIGIN)|$(LABEL)|$(REPO_URI)' |
    sed -n 's/^Debian|Debian|\(https\?:\)/\1/p' | sed -n 1p)}
[[ $mirror ]] || fail "apt knows no Debian mirror. Name one in STINT_DEBIAN_MIRROR, or install CRIU $oldest or newer."

scripts/setup criu-build
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial"
echo "deb-src [signed-by=$keyring] $mirror unstable main" >"$work/sources.list"
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")

echo "Building CRIU, once" >&2
# apt checks the index against Debian's signature, and the tarball against the index.
"${apt[@]}" update --error-on=any >&2 ||
    fail "cannot read Debian unstable's source index. Update debian-archive-keyring, or check the mirror."
read -r address _ _ checksum < <("${apt[@]}" source --print-uris criu | grep -E '\.orig\.tar\.[a-z]+ ') ||
    fail "the mirror has no source of CRIU."
/usr/lib/apt/apt-helper "${apt[@]:1}" download-file "${address//\'/}" "$work/criu.tar" "$checksum" >&2

mkdir "$work/source"
tar --extract --no-same-owner --strip-components=1 --file "$work/criu.tar" --directory "$work/source"
# The flags of a make that runs this script are not meant for CRIU's.
if ! MAKEFLAGS='' make -C "$work/source" -j "$(nproc)" criu WERROR=0 NO_GNUTLS=1 >"$work/log" 2>&1; then
    tail -n 20 "$work/log" >&2
    fail "CRIU did not build."
fi
is_new_enough "$work/source/criu/criu" || fail "the mirror's CRIU is older than $oldest."
scripts/as-root install -D --strip "$work/source/criu/criu" "$built.new"
scripts/as-root mv "$built.new" "$built"
echo "$built"
