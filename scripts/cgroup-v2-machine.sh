#!/bin/bash
# As root: makes sure of the Debian machine that scripts/cgroup-v2.sh boots, in STINT_CACHE_DIR. Prints the
# directory that holds its kernel, initrd and root filesystem.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/debian.sh
source scripts/debian.sh

recipe=$(cat scripts/cgroup-v2-machine.sh tests/requirements.txt tests/cgroup_v2/suite.service | sha256sum | cut -c1-16)
machine=$cache/cgroup-v2/$recipe
if [[ -e $machine ]]; then
    echo "$machine"
    exit
fi
[[ $(uname -m) == x86_64 ]] || fail "the emulated machine is x86-64, and runs this machine's build of Stint."

system=linux-image-cloud-amd64,systemd-sysv,dbus,libpam-systemd,udev,e2fsprogs,xfsprogs
suite=python3,ca-certificates,curl,iproute2,netbase,openssl,procps
criu=libnet1,libnl-3-200,libprotobuf-c1

mirror=$(debian_mirror)
echo "Building the emulated machine, once" >&2
rm -rf "$cache/cgroup-v2"
mkdir -p "$machine.new"
root=$machine.new/root
# In namespaces of its own, an interrupted build leaves no mount in a tree that is later deleted.
# shellcheck disable=SC2016  # mmdebstrap gives its hooks the root as $1.
unshare --mount --pid --kill-child mmdebstrap --quiet --mode=root --variant=apt --keyring="$keyring" \
    --include="$system,$suite,$criu" --dpkgopt='path-exclude=/usr/share/doc/*' \
    --setup-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --setup-hook='printf "MODULES=list\nCOMPRESS=gzip\n" >"$1/etc/initramfs-tools/conf.d/small"' \
    --setup-hook='printf "virtio_pci\nvirtio_blk\n" >"$1/etc/initramfs-tools/modules"' \
    bookworm "$root" "$mirror" >&2

packages=/usr/local/lib/python3.11/dist-packages
grep --invert-match --extended-regexp '^(mypy|ruff)==' tests/requirements.txt |
    .venv/bin/pip install --quiet --disable-pip-version-check --root-user-action=ignore --no-deps --no-compile \
        --python-version 3.11 --only-binary :all: --target "$root$packages" --requirement /dev/stdin >&2
chroot "$root" /usr/bin/python3 -m compileall -q "$packages" >&2
install --mode 644 tests/cgroup_v2/suite.service "$root/etc/systemd/system"
echo cgroup-v2 >"$root/etc/hostname"
echo "127.0.0.1 localhost cgroup-v2" >"$root/etc/hosts"
: >"$root/etc/resolv.conf"

mv "$root"/boot/vmlinuz-* "$machine.new/vmlinuz"
mv "$root"/boot/initrd.img-* "$machine.new/initrd.img"
mkfs.ext4 -q -d "$root" "$machine.new/root.ext4" 4G >/dev/null
rm -rf "$root"
mv "$machine.new" "$machine"
echo "$machine"
