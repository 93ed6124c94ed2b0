#!/bin/bash
# Packs a binary that was built on this machine as a tarball and a .deb, and prints their paths.
# Usage: scripts/dist.sh BINARY DIRECTORY
# DEBFULLNAME and DEBEMAIL name the package's maintainer, and COMPRESSION is gzip's level.
set -euo pipefail
(($# == 2)) || { echo "usage: scripts/dist.sh BINARY DIRECTORY" >&2 && exit 2; }
binary=$(realpath --canonicalize-existing "$1") out=$(realpath --canonicalize-missing "$2")
cd "$(dirname "$0")/.."
umask 022

version=$("$binary" --version | cut -d ' ' -f 2)
level=${COMPRESSION:-9}
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"

put() { install -D --mode "$1" "${@:3}" --target-directory "$2"; }

# What goes under /usr/local, or under /usr.
lay_out() {
    local share=$1/share completion
    install -D "$binary" "$1/bin/stint"
    put 644 "$1/lib/systemd/system" deploy/*.service
    put 755 "$share/stint/scripts" scripts/{criu.sh,runsc.sh,microvm.sh,setup,as-root,install-packages}
    put 644 "$share/stint/scripts" scripts/debian.sh
    put 644 "$share/doc/stint" README.md LICENSE Cargo.lock
    put 644 "$share/doc/stint/docs" docs/*
    for completion in bash:bash-completion/completions/stint zsh:zsh/site-functions/_stint \
        fish:fish/vendor_completions.d/stint.fish; do
        install -D --mode 644 <("$binary" completions "${completion%%:*}") "$share/${completion#*:}"
    done
}

name=stint-$version-linux-$(uname -m)
tarball=$out/$name.tar.gz
lay_out "$work/$name"
tar --create --sort=name --owner=0 --group=0 --numeric-owner --directory "$work" "$name" | gzip "-$level" >"$work/tarball"

root=$work/debian/stint
mkdir -p "$root"
mv "$work/$name" "$root/usr"
mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
sed -i 's|/usr/local/bin/|/usr/bin/|' "$root"/usr/lib/systemd/system/*
put 644 "$root/usr/share/doc/stint" deploy/debian/copyright
# It may come to hold passwords.
install -D --mode 600 deploy/debian/default "$root/etc/default/stint"
install -D --mode 644 deploy/debian/needrestart "$root/etc/needrestart/conf.d/stint.conf"
size=$(du --summarize --apparent-size --block-size 1K "$root" | cut -f 1)

put 755 "$root/DEBIAN" deploy/debian/{postinst,prerm,postrm}
(cd "$root" && find etc -type f -printf '/%p\n' | sort >DEBIAN/conffiles)
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
# dpkg-shlibdeps insists on a source package's layout.
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$root/usr/bin/stint" | sed -n 's/^shlibs:Depends=//p')
architecture=$(dpkg --print-architecture)
# In Debian's order of versions, a tilde is what puts a pre-release first.
debian_version=${version/-/\~}
{
    echo "Package: stint"
    echo "Version: $debian_version"
    echo "Architecture: $architecture"
    echo "Maintainer: ${DEBFULLNAME:-Local build} <${DEBEMAIL:-root@localhost}>"
    echo "Installed-Size: $size"
    sed "s/@LIBRARIES@/$libraries/" deploy/debian/control
} >"$root/DEBIAN/control"
dpkg-deb --root-owner-group -Zgzip "-z$level" --build "$root" "$work/package" >/dev/null

package=$out/stint_${debian_version}_$architecture.deb
mv "$work/tarball" "$tarball"
mv "$work/package" "$package"
printf '%s\n' "$tarball" "$package"
