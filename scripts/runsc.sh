#!/bin/bash
# Makes sure of the runsc that the gvisor boundary needs, unpacked into STINT_CACHE_DIR from Debian 13's package,
# which is static. Prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/debian.sh
source scripts/debian.sh

oldest=20240729
fetched=$cache/runsc/runsc

is_new_enough() {
    local date
    date=$(scripts/as-root "$1" --version 2>/dev/null | sed -En '1s/.*(20[0-9]{6}).*/\1/p') &&
        is_at_least "$oldest" "$date"
}

if ! is_new_enough "$fetched"; then
    echo "Fetching gVisor, once" >&2
    debian_index deb trixie
    debian_unpack "$work/package" runsc
    is_new_enough "$work/package/usr/bin/runsc" || fail "the mirror's runsc is older than $oldest."
    scripts/as-root install -D "$work/package/usr/bin/runsc" "$fetched.new"
    scripts/as-root mv "$fetched.new" "$fetched"
fi
echo "$fetched"
