#!/bin/bash
# PID 1 of a container that is a Stint host. Its arguments go to `stint serve`.
#
# Every sandbox dies with this process. So it outlives a crash of the server, and at SIGTERM it first moves the
# sandboxes to other hosts, for at most DRAIN_SECONDS, and then saves any that are left. As PID 1, bash also reaps
# the processes that a dead server or host process leaves behind.
set -euo pipefail

export STINT_DATA_DIR=${STINT_DATA_DIR:-/var/lib/stint} STINT_CACHE_DIR=${STINT_CACHE_DIR:-/var/cache/stint}

# The cache directory is the node's, and the helper programs are this image's.
install_helpers() {
    local shipped cached
    for shipped in /usr/lib/stint/*/; do
        cached=$STINT_CACHE_DIR/$(basename "$shipped")
        if [[ -d $shipped ]] && ! diff --recursive --brief "$shipped" "$cached" &>/dev/null; then
            mkdir -p "$STINT_CACHE_DIR"
            rm -rf "$cached"
            cp --recursive "$shipped" "$cached"
        fi
    done
}

leave() {
    trap '' TERM INT
    env --default-signal timeout --kill-after=5 "${DRAIN_SECONDS:-1500}" stint host drain --until-restart ||
        echo "This host was not drained. Its sandboxes are saved to its own disk, and wait for its return." >&2
    env --default-signal stint down
    exit
}

install_helpers
# On pure cgroup v2, this shell would otherwise keep Stint from using the container's cgroup, and its limits.
if [[ $(</proc/self/cgroup) == 0::* ]]; then
    export STINT_CGROUP=${STINT_CGROUP-$(cut -d : -f 3- /proc/self/cgroup)}
fi
# Kubernetes marks most pods as the first to be killed for memory, and sandboxes must come before Stint.
if (($(</proc/self/oom_score_adj) > 0)); then
    echo 0 >/proc/self/oom_score_adj
fi

url=$STINT_DATA_DIR/run/url
rm -f "$url"
has_served=false
trap leave TERM INT
while true; do
    # bash would have it ignore SIGINT and SIGQUIT, and sandboxes would inherit that.
    env --default-signal stint serve "$@" &
    wait $! && exit
    [[ -e $url ]] && has_served=true
    # A server that never started has no sandboxes to spare, and its failure should show.
    $has_served || exit 1
    echo "The server ended; starting it again." >&2
    sleep 1
done
