#!/bin/bash
# As root: boots a Debian machine with systemd and pure cgroup v2 under emulation, and runs the core of the
# container suite in it. The machine has no network device.
# Usage: scripts/cgroup-v2.sh BINARY [PYTEST_ARGUMENT...]. WAYS picks from "shell unit probe".
set -euo pipefail
stint=$(realpath "${1:?name the stint binary}")
cd "$(dirname "$0")/.."
# shellcheck source=scripts/debian.sh
source scripts/debian.sh

longest=2h
machine=$(scripts/cgroup-v2-machine.sh)

work=$(mktemp --directory --tmpdir=/var/tmp stint-cgroup-v2-XXXXXX)
trap 'rm -rf "$work"' EXIT
share=$work/share
mkdir -p "$share/cache/images"
cp --recursive deploy tests pyproject.toml "$share"
cp "$stint" "$share/stint"
# Building these under emulation would take longer than the tests.
unset {STINT,RUNTIME_API}_{URL,KEY}
"$stint" run --boundary container --no-stdin true
for pointer in "$cache"/images/base-*; do
    cp --sparse=always "$pointer" "$cache/images/$(<"$pointer").ext4" "$share/cache/images"
done
install -D "$(scripts/criu.sh)" "$share/cache/criu/criu"
echo "${WAYS:-shell unit probe}" >"$share/ways"
for argument in "${@:2}"; do printf '%s\0' "$argument"; done >"$share/arguments"
mkfs.ext4 -q -d "$share" "$work/share.ext4" 32G >/dev/null
rm -r "$share"

# Files go by descriptor, since a comma in a path would start another option. The kernel's own calibration of its
# clock can hang under emulation. With one CPU, no quota of a whole CPU would ever throttle.
timeout --foreground "$longest" nice qemu-system-x86_64 -nodefaults -no-user-config -display none -no-reboot \
    -machine q35 -accel tcg -cpu max -smp 2 -m 3G -nic none \
    -kernel "$machine/vmlinuz" -initrd "$machine/initrd.img" \
    -append "root=/dev/vda rw console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off tsc_early_khz=2000000
        systemd.show_status=error systemd.default_timeout_start_sec=1h systemd.mask=systemd-udev-trigger.service
        systemd.unified_cgroup_hierarchy=1 systemd.unit=suite.service" \
    -drive file=/dev/fd/3,format=raw,if=virtio,snapshot=on 3<"$machine/root.ext4" \
    -drive file=/dev/fd/4,format=raw,if=virtio,cache=unsafe,discard=unmap 4<>"$work/share.ext4" \
    -serial stdio -serial file:/dev/fd/5 5>"$work/verdict" </dev/null ||
    fail "QEMU failed, or ran for more than $longest."
grep --quiet '^passed' "$work/verdict" || fail "the suite did not pass on pure cgroup v2."
echo "The suite passed on pure cgroup v2, in $((SECONDS / 60)) min $((SECONDS % 60)) s."
