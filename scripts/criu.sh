#!/bin/bash
# Makes sure of a CRIU that can save sandboxes: the machine's if it is new enough, or else one built into
# STINT_CACHE_DIR from Debian's source package. Prints its path. The machine's apt configuration is left alone.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/debian.sh
source scripts/debian.sh

oldest=4.2
built=$cache/criu/criu

is_new_enough() {
    local version
    version=$(scripts/as-root "$1" --no-default-config --version 2>/dev/null | sed -n 's/^Version: //p') &&
        is_at_least "$oldest" "$version"
}

for candidate in "$built" "$(command -v criu)"; do
    if is_new_enough "$candidate"; then
        echo "$candidate"
        exit
    fi
done

scripts/setup criu-build
echo "Building CRIU, once" >&2
debian_index deb-src unstable
# apt checks the tarball against the index.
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
