#!/bin/bash
# Runs in the emulated machine of scripts/cgroup-v2.sh, as root's login shell. The verdict goes to the second
# serial port.
set -euo pipefail
cd /srv

if [[ $(findmnt --noheadings --list --output FSTYPE --types cgroup,cgroup2) != cgroup2 ]]; then
    echo "error: this machine's cgroups are not pure v2." >&2
    exit 1
fi
echo "Linux $(uname -r), $(systemctl --version | sed -n 1p), in cgroup $(</proc/self/cgroup)"

# As docs/operations.md has it.
install stint /usr/local/bin
install --mode 644 deploy/*.service /etc/systemd/system

export STINT_BIN=/usr/local/bin/stint STINT_CACHE_DIR=/srv/cache TEST_SLOWDOWN=10
mapfile -d '' arguments <arguments
# The pipe keeps terminal codes out of the output.
suite() { python3 -m pytest -p no:cacheprovider --verbose --basetemp /srv/tmp "$@" "${arguments[@]}" | cat; }

# Merely collecting the other files would take minutes.
mapfile -t core < <(cd tests && python3 -c 'from support.selections import CORE
print(*sorted({"tests/" + entry.partition("::")[0] for entry in CORE}), sep="\n")')

verdict=passed
for way in $(<ways); do
    case $way in
    shell) suite -m core "${core[@]}" || verdict=failed ;;
    unit) suite -m core -p cgroup_v2.under_units tests/cgroup_v2/shipped_units.py "${core[@]}" || verdict=failed ;;
    # Debian's kernel also has a module loader, which a build machine's may lack.
    probe) suite tests/probe/test_boundaries_pass.py::test_every_check_passes \
        'tests/probe/test_checks_can_fail.py::test_a_leak_fails_its_check[kernel-module: root]' || verdict=failed ;;
    *) echo "error: no such way: $way" >&2 && exit 1 ;;
    esac
done
echo "$verdict" >/dev/ttyS1
