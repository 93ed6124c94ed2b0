# Runs inside the new root of the desktop image, after base.sh.
set -eu

# Only noVNC's library. Installing the package would bring in a part of OpenStack.
dpkg-deb --fsys-tarfile /tmp/novnc_*.deb |
    tar -x -C / ./usr/share/novnc/core ./usr/share/novnc/vendor ./usr/share/doc/novnc/copyright
rm /tmp/novnc_*.deb

# Every sandbox has an id of its own.
ln -sf /etc/machine-id /var/lib/dbus/machine-id

# Debian's launcher reads these. Its `dev-shm` moves shared memory to deleted files in /tmp, which gVisor
# cannot save, and the others turn on Google's services.
rm -f /etc/chromium.d/apikeys /etc/chromium.d/dev-shm /etc/chromium.d/extensions
cat >/etc/chromium.d/stint <<'END'
export GOOGLE_API_KEY=no GOOGLE_DEFAULT_CLIENT_ID=no GOOGLE_DEFAULT_CLIENT_SECRET=no
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-first-run --start-maximized --hide-crash-restore-bubble --password-store=basic"
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --disable-gpu --enable-unsafe-swiftshader --disable-smooth-scrolling"
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --disable-background-networking --disable-component-update --disable-breakpad"
# Chromium's own sandbox needs user namespaces, which only a microVM offers, and refuses root.
if [ "$(id -u)" = 0 ] || ! unshare --user true 2>/dev/null; then
    CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"
fi
END

mkdir -p /etc/chromium/policies/managed
cat >/etc/chromium/policies/managed/stint.json <<'END'
{
  "BackgroundModeEnabled": false,
  "BookmarkBarEnabled": false,
  "BrowserNetworkTimeQueriesEnabled": false,
  "BrowserSignin": 0,
  "CommandLineFlagSecurityWarningsEnabled": false,
  "ComponentUpdatesEnabled": false,
  "DNSInterceptionChecksEnabled": false,
  "DnsOverHttpsMode": "off",
  "EnableMediaRouter": false,
  "MetricsReportingEnabled": false,
  "NetworkPredictionOptions": 2,
  "NewTabPageLocation": "about:blank",
  "PasswordManagerEnabled": false,
  "PromotionsEnabled": false,
  "QuicAllowed": false,
  "SafeBrowsingProtectionLevel": 0,
  "SearchSuggestEnabled": false,
  "SpellcheckEnabled": false,
  "SyncDisabled": true,
  "TranslateEnabled": false
}
END
