# shellcheck shell=sh
# A context's process: sets up its directory, runs its runner, and reports the runner's end.
#
# Arguments: DIRECTORY new|again|either MOST_CONTEXTS LANGUAGE PROCESS_ID STARTED_AT RUNNER...
# Input: the context's definition. programs.rs explains the directory and the exit codes.
#
# The runner inherits this environment, so no variable here has a name that a user would choose.

unset STINT_SCRIPT
stint_directory=$1 stint_when=$2 stint_most=$3 stint_language=$4 stint_process=$5 stint_time=$6
shift 6
command -v "$1" >/dev/null || exit 24
stint_path=$PATH
PATH=/usr/bin:/bin:$PATH

stint_has_room() {
    set -- "${stint_directory%/*}"/*/
    [ $# -lt "$stint_most" ]
}

set -e
exec 9>"${stint_directory%/*}.lock"
flock 9
if [ -s "$stint_directory/definition" ]; then
    [ "$stint_when" != new ] || exit 21
else
    [ "$stint_when" != again ] || exit 20
    stint_has_room || exit 23
    (umask 077 && mkdir -p "$stint_directory")
    cat >"$stint_directory/definition"
fi
exec 8>"$stint_directory/alive"
flock -n 8 || exit 22

rm -f "$stint_directory/keeper" "$stint_directory/requests" "$stint_directory/replies"
mkfifo "$stint_directory/requests" "$stint_directory/replies"
# Nobody else keeps these open for writing, so their readers see the end of this process.
exec 3<>"$stint_directory/requests" 4<>"$stint_directory/replies"
echo 0 >"$stint_directory/count"
printf '%s\0' "$stint_language" "$stint_process" "$stint_time" "$PWD" >"$stint_directory/about"
echo $$ >"$stint_directory/keeper"
exec 9>&-
set +e

PATH=$stint_path
# An interrupt goes to the whole group. Ignoring it here would make the runner ignore it too.
trap : INT
(exec "$@" </dev/null 3>&- 4>&- 8>&-)
echo "ended $?" >&4
kill -KILL 0
