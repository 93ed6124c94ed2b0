# shellcheck shell=sh disable=SC2154
# Lists, interrupts, stops and deletes contexts. programs.rs explains the exit codes.
#
# Arguments: CONTEXTS_DIRECTORY list PATTERN, or CONTEXTS_DIRECTORY interrupt|stop|delete CONTEXT RESULTS_DIRECTORY.

contexts=$1 action=$2
[ -d "$contexts" ] || exit 20
exec 9>"$contexts.lock"
flock 9 || exit

if [ "$action" = list ]; then
    for directory in "$contexts"/$3; do
        [ -s "$directory/about" ] || continue
        cd "$directory" || exit
        state=stopped
        if is_running; then
            state=idle
            ! is_busy || state=busy
        fi
        printf '%s\0' "${directory##*/}" "$state"
        cat about
    done
    exit
fi

cd "$contexts/$3" 2>/dev/null || exit 20
if [ "$action" = interrupt ]; then
    is_busy && kill -INT "$cell" && exit
    exit 25
fi
! is_running || kill -KILL "-$keeper"
flock alive true || exit
if [ "$action" = delete ]; then
    cd / && rm -rf "${contexts:?}/$3" "$4"
fi
