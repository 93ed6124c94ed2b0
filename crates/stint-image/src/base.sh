# Runs inside the new Debian root, and makes it the environment that clients expect.
set -eu

useradd --uid 1000 --user-group --home-dir /workspace --no-create-home --shell /bin/bash runtime
install -d -o runtime -g runtime /workspace

path=/workspace/.local/bin:/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin
echo "export PATH=$path" >/etc/profile.d/stint-path.sh
cat >/etc/sudoers.d/stint <<END
Defaults !fqdn, !use_pty, !syslog, secure_path="$path"
runtime ALL=(ALL:ALL) NOPASSWD:SETENV: ALL
END
chmod 0440 /etc/sudoers.d/stint

# pip then installs into ~/.local for a user who cannot write to the system's directories.
rm -f /usr/lib/python3*/EXTERNALLY-MANAGED

# Every program then opens one file for its locale instead of a dozen.
localedef --add-to-archive /usr/lib/locale/C.utf8

# Nothing of the build machine stays in the image.
echo runtime-guest >/etc/hostname
printf '127.0.0.1\tlocalhost runtime-guest\n::1\tlocalhost ip6-localhost ip6-loopback\n' >/etc/hosts
rm -f /etc/resolv.conf /etc/machine-id
touch /etc/machine-id
# The gateway. With this here, the guest need not write it at every first boot.
echo "nameserver 198.19.255.1" >/etc/resolv.conf
find /var/log -type f -exec truncate --size 0 {} +
