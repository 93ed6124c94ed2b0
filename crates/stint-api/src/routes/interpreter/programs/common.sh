# shellcheck shell=sh disable=SC2094
# Comes before cell.sh and manage.sh. Its functions work in a context's directory.

PATH=/usr/bin:/bin:$PATH

# Sets `keeper` to the context's process group. A process id can be reused, but not with this file open.
is_running() {
    # shellcheck disable=SC3013
    [ -s keeper ] && read -r keeper <keeper && [ "/proc/$keeper/fd/8" -ef alive ]
}

# Sets `cell` to the process of the cell whose turn it is.
is_busy() {
    # shellcheck disable=SC3013
    [ -s cell ] && read -r cell <cell && [ "/proc/$cell/fd/9" -ef turn ]
}
