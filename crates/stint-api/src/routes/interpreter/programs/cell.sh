# shellcheck shell=sh disable=SC2154,SC2317,SC2094
# A cell's process: waits for its turn, lends its streams to the runner, and keeps the time.
#
# Arguments: DIRECTORY CELL_ID SECONDS (0 for no limit). Input: the code.
# programs.rs explains the messages and the exit codes.

id=$2 seconds=$3 began='' outcome='' interrupted='' timed_out='' signalled=''

report() {
    printf '\036%s open %s\n\036%s data %s\n\036%s close\n' "$id" "$1" "$id" "$2" "$id"
}

interrupt() {
    interrupted=1 signalled=1
    if [ -n "$began" ]; then
        echo "stop $id" >&3
        kill -INT "-$keeper" 2>/dev/null && kill -URG "-$keeper"
    fi
}

# The second interrupt is for a child that was just starting, and missed the first.
keep_time() {
    for pause in "$seconds" 2; do
        sleep "$pause" 9>&- && kill -ALRM $$ || return
    done
    sleep 3 9>&- && kill -KILL "-$keeper"
}

if ! cd "$1" 2>/dev/null || ! is_running; then
    exit 20
fi
exec 9>turn
flock -n 9 || { report queued '' && flock 9; } || exit
is_running || exit 20
# Opening a FIFO for reading alone would wait for a writer.
exec 3<>requests 5<>replies 4<replies
# After a restore, the runner could not open an input that was closed before the save.
cat >code || exit
# The shell moves 1 and 2 about while it redirects, so the runner opens these copies.
exec 5<code 6>&1 7>&2
read -r count <count
count=$((count + 1))

trap interrupt INT
trap 'timed_out=1; interrupt' ALRM
echo $$ >cell
if [ "$seconds" != 0 ]; then
    # It shares the turn, so it cannot outlive it and strike the next cell.
    keep_time 3>&- 4<&- 2>/dev/null &
fi
echo "run $id $$ $count" >&3

while [ -z "$outcome" ]; do
    signalled=''
    if read -r word subject <&4; then
        case "$word $subject" in
        "began $id")
            began=1
            echo "$count" >count
            [ -z "$interrupted" ] || interrupt
            ;;
        "passed $id" | "failed $id") outcome=$word ;;
        "ended "*) report ended "$subject" ;;
        esac
    elif [ -z "$signalled" ]; then
        outcome=lost
        kill -KILL "-$keeper" 2>/dev/null
    fi
done

trap '' INT ALRM TERM
kill -TERM 0
case "$outcome:$timed_out:$interrupted:$began" in
lost:1:*) exit 14 ;;
lost:*:1) exit 13 ;;
lost::1:) exit 11 ;;
lost:*) exit 20 ;;
*:1:*:*) exit 12 ;;
passed:*) exit 0 ;;
failed::1:*) exit 11 ;;
failed:::) exit 15 ;;
*) exit 10 ;;
esac
