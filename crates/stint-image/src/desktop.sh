# Runs inside the new root of the desktop image, after base.sh.
set -eu

# Only noVNC's library. Installing the package would bring in a part of OpenStack.
dpkg-deb --fsys-tarfile /tmp/novnc_*.deb |
    tar -x -C / ./usr/share/novnc/core ./usr/share/novnc/vendor ./usr/share/doc/novnc/copyright
rm /tmp/novnc_*.deb

# Every sandbox has an id of its own.
ln -sf /etc/machine-id /var/lib/dbus/machine-id

# Debian's launcher reads these. They turn on Google's services, and move shared memory to /tmp.
rm -f /etc/chromium.d/apikeys /etc/chromium.d/dev-shm /etc/chromium.d/extensions
cat >/etc/chromium.d/stint <<'END'
add() { CHROMIUM_FLAGS="$CHROMIUM_FLAGS $*"; }
add --no-first-run --start-maximized --hide-crash-restore-bubble --password-store=basic
add --disable-gpu --enable-unsafe-swiftshader --disable-smooth-scrolling

# No traffic of its own. Push messaging and accounts have no switch, so they get a port that Chromium never dials.
export GOOGLE_API_KEY=no GOOGLE_DEFAULT_CLIENT_ID=no GOOGLE_DEFAULT_CLIENT_SECRET=no
add --disable-background-networking --disable-component-update --disable-breakpad
add --gcm-checkin-url=http://localhost:9/ --gaia-url=http://localhost:9/
features=AimEnabled,AimServerEligibilityEnabled,AimServerRequestOnStartupEnabled,AutofillServerCommunication
add --disable-features=$features,OptimizationHints,PreconnectToSearch

# It keeps deleted files open, which gVisor can save only in /dev/shm. A file in the place of
# `BrowserMetrics` keeps it from making one there.
export TMPDIR=/dev/shm
profile=${XDG_CONFIG_HOME:-$HOME/.config}/chromium
{ mkdir -p "$profile" && touch "$profile/BrowserMetrics"; } 2>/dev/null

# Chromium's own sandbox needs user namespaces, which only a microVM offers, and refuses root.
if [ "$(id -u)" = 0 ] || ! unshare --user true 2>/dev/null; then
    add --no-sandbox
fi
END

mkdir -p /etc/chromium/policies/managed
cat >/etc/chromium/policies/managed/stint.json <<'END'
{
  "AIModeSettings": 1,
  "AlternateErrorPagesEnabled": false,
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
  "SpellcheckLanguageBlocklist": ["en-US"],
  "SyncDisabled": true,
  "TranslateEnabled": false
}
END
