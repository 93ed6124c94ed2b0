#!/bin/bash
# Makes sure of programs that the tests need and Debian lacks, installed from conda-forge into STINT_CACHE_DIR.
# Prints the directory that has them all. Usage: scripts/conda.sh NAME...
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A versions=([etcd]=3.4.16 [kubernetes-helm]=4.2.0 [kubernetes-server]=1.34.3 [seaweedfs]=4.18)
declare -A programs=([etcd]=etcd [kubernetes-helm]=helm [kubernetes-server]=kube-apiserver [seaweedfs]=weed)
conda=$(realpath --canonicalize-missing "${STINT_CACHE_DIR:-/var/cache/stint}")/conda

fail() {
    echo "error: $*" >&2
    exit 1
}

(($#)) || fail "name what to install: ${!versions[*]}."
for name; do
    [[ $name && ${versions[$name]:-} ]] || fail "no version of '$name' is pinned. Choose from: ${!versions[*]}."
done
[[ $(id -u) == 0 ]] || exec scripts/as-root scripts/conda.sh "$@"

mkdir -p "$conda/bin"
exec {lock}>"$conda/lock"
flock "$lock"
for name; do
    prefix=$conda/$name-${versions[$name]}
    program=bin/${programs[$name]}
    # The link is made last, so an installation that was cut short is done again.
    [[ -x $conda/$program && $(readlink "$conda/$program") == "$prefix/$program" ]] && continue
    command -v micromamba >/dev/null ||
        fail "$name comes from conda-forge, through micromamba, which is not on PATH. Install it, then run this again."
    echo "Installing $name ${versions[$name]}, once" >&2
    rm -rf "$prefix" "$conda/downloads"
    CONDA_PKGS_DIRS=$conda/downloads/pkgs micromamba create --yes --quiet --root-prefix "$conda/downloads" \
        --prefix "$prefix" --override-channels --channel conda-forge "$name==${versions[$name]}" >&2 ||
        fail "micromamba could not install $name ${versions[$name]}."
    rm -rf "$conda/downloads"
    [[ -x $prefix/$program ]] || fail "$name has no $program."
    ln --symbolic --force "$prefix/$program" "$conda/$program"
done
echo "$conda/bin"
