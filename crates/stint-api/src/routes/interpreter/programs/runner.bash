# shellcheck shell=bash disable=SC2016,SC2030,SC2031,SC2154
# Runs a bash context's cells. programs.rs explains the messages.
#
# Arguments: DIRECTORY RESULTS_DIRECTORY.
#
# Only an interactive shell drops a command on an interrupt, from any depth, and lives on. So this starts one,
# and each time that it is about to prompt, waits for a cell and types the line that runs it.

if [[ $- != *i* ]]; then
    (PATH=/usr/bin:/bin:$PATH && rm -f "$1/keys" && mkfifo "$1/keys") || exit
    exec <>"$1/keys"
    printf '_stint_directory=%q _stint_results=%q; source %q\n' "$1" "$2" "$0" >&0
    exec "$BASH" --norc --noediting +m +H +o history -i
fi

_stint_id='' _stint_streams='' _stint_records='' _stint_count='' _stint_exit='' _stint_mark=$'\x1e'
PS1='' PS2=''
unset HISTFILE MAILCHECK

_stint_reply() {
    builtin echo "$1 $_stint_id" 1<>"$_stint_directory/replies"
}

# Sends standard input, which is one line of JSON, in pieces that a pipe takes whole.
_stint_report() {
    local LC_ALL=C piece
    builtin printf '%s open %s\n' "$_stint_mark$_stint_id" "$1"
    while IFS= builtin read -r -n 4000 piece; do
        builtin printf '%s data %s\n' "$_stint_mark$_stint_id" "$piece"
    done
    builtin printf '%s close\n' "$_stint_mark$_stint_id"
} >&"$_stint_records"

_stint_begin() {
    exec {_stint_records}>"$_stint_streams/6" && _stint_report start <<<"$_stint_count" && _stint_reply began
}

_stint_prompt() {
    local status=${_stint_exit:-$?} word id pid count
    builtin set +e
    if [[ -n $_stint_id && $status == 0 ]]; then
        _stint_reply passed
    elif [[ -n $_stint_id ]]; then
        _stint_report error <<<'{"name":"ExitStatus","value":"'"$status"'","traceback":"Exit status '"$status"'\n"}'
        _stint_reply failed
    fi
    [[ -z $_stint_records ]] || exec {_stint_records}>&-
    _stint_id='' _stint_exit='' _stint_records=''
    until [[ ${word-} == run ]]; do
        IFS=' ' TMOUT='' builtin read -r word id pid count <"$_stint_directory/requests" || builtin exit
    done
    _stint_id=$id _stint_streams=/proc/$pid/fd _stint_count=$count
    builtin echo '_stint_begin && builtin source "$_stint_streams/5" </dev/null >"$_stint_streams/6" 2>"$_stint_streams/7"' >&0
}

# Ends the cell, not the context.
exit() {
    local status=${1-$?}
    [[ $BASHPID == "$$" && -n $_stint_id ]] || builtin exit "$status"
    [[ $status =~ ^-?[0-9]+$ ]] && _stint_exit=$((${status%%[0-9]*}10#${status#-} & 255)) || _stint_exit=2
    builtin kill -INT $$
}

# Adds files to the cell's results.
display() (
    builtin set +ex
    PATH=/usr/bin:/bin:$PATH
    for file; do
        [[ -f $file && -r $file ]] || { echo "display: $file is not a readable file" >&2 && exit 1; }
        case ${file,,} in
        *.png | *.gif | *.webp) extension=${file##*.} mime=image/${extension,,} ;;
        *.jpg | *.jpeg) extension=jpg mime=image/jpeg ;;
        *.svg) extension=svg mime=image/svg+xml ;;
        *.csv | *.html) extension=${file##*.} mime=text/${extension,,} ;;
        *.md) extension=md mime=text/markdown ;;
        *.txt) extension=txt mime=text/plain ;;
        *.json | *.pdf) extension=${file##*.} mime=application/${extension,,} ;;
        *) extension=bin mime=application/octet-stream ;;
        esac
        data='"text/plain":"'${file//[\"\\[:cntrl:]]/?}'"' refs='' bytes=$(wc -c <"$file")
        [[ $mime != text/plain ]] || data=''
        # Text would have to be escaped, so only a small picture goes inline.
        if [[ $mime == image/* && $mime != *xml ]] && ((bytes <= 256 << 10)); then
            data+=",\"$mime\":\"$(base64 <"$file" | tr -d '\n')\""
        else
            digest=$(sha256sum <"$file") digest=${digest%% *}
            path=$_stint_results/${digest:0:32}.$extension
            mkdir -p "$_stint_results" && cp -f -- "$file" "$path" || exit
            refs="\"$mime\":{\"path\":\"$path\",\"bytes\":$((bytes)),\"sha256\":\"$digest\"}"
        fi
        printf '{"main":false,"data":{%s},"refs":{%s}}\n' "$data" "$refs" | _stint_report result
    done
)

# With `set -e`, a failure would end the shell.
set -o errtrace
trap '_stint_status=$?; [[ $- != *e* ]] || exit "$_stint_status"' ERR
# Bash forgets an interrupt if the command that it was waiting for exits normally. This signal follows each one.
trap '[[ -z $_stint_id || ${FUNCNAME[*]-} == *_stint_prompt* ]] || builtin kill -INT $$' URG
readonly PROMPT_COMMAND=_stint_prompt
echo "stint: ready"
