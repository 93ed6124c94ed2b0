#!/bin/bash
# Makes sure of what the microvm boundary needs: QEMU, installed from Debian, and Debian 12's cloud kernel, unpacked
# into STINT_CACHE_DIR. Prints the kernel's directory. Delete that to get a newer kernel.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/debian.sh
source scripts/debian.sh

oldest_qemu=9.0
kernel=$cache/kernel
# Each comes after those that it needs.
modules=(virtio_ring virtio virtio_mmio virtio_blk failover net_failover virtio_net overlay)

has_qemu() {
    local version
    version=$(qemu-system-x86_64 --version 2>/dev/null | sed -En '1s/.* version ([0-9.]+).*/\1/p') &&
        is_at_least "$oldest_qemu" "$version"
}

install_qemu() {
    local from=()
    if grep --quiet '^VERSION_CODENAME=bookworm$' /etc/os-release; then
        from=(--target-release bookworm-backports -o "Dir::Etc::SourceList=$work/sources.list"
            -o Dir::Etc::SourceParts=/dev/null -o "Dir::State::Lists=$work/lists"
            -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
    fi
    scripts/as-root scripts/install-packages "${from[@]}" qemu-system-x86 >&2
    has_qemu || fail "this system's QEMU is older than $oldest_qemu. Install a newer one under /usr."
}

fetch_kernel() {
    local package number=10 module
    package=$(apt-cache "${apt[@]:2}" depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: //p')
    debian_unpack "$work/package" "$package"
    mkdir -p "$work/kernel/modules"
    cp "$work"/package/boot/vmlinuz-* "$work/kernel/vmlinuz"
    echo "${package#linux-image-}" >"$work/kernel/release"
    for module in "${modules[@]}"; do
        cp "$(find "$work/package" -name "$module.ko")" "$work/kernel/modules/$((number++))-$module.ko" ||
            fail "$package has no module $module."
    done
    scripts/as-root rm -rf "$kernel.new"
    scripts/as-root mkdir -p "$cache"
    scripts/as-root cp --recursive "$work/kernel" "$kernel.new"
    scripts/as-root mv --no-target-directory "$kernel.new" "$kernel"
}

has_kernel() { scripts/as-root test -e "$kernel/vmlinuz"; }

[[ $(uname -m) == x86_64 ]] || fail "the microvm boundary needs an x86-64 machine."
if ! has_qemu || ! has_kernel; then
    echo "Fetching QEMU and a guest kernel, once" >&2
    debian_index deb bookworm bookworm-backports
    has_qemu || install_qemu
    has_kernel || fetch_kernel
fi
echo "$kernel"
