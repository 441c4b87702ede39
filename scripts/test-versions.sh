#!/usr/bin/env bash
# Usage: test-versions.sh [RELEASE [PYTEST ARGUMENTS...]]
# Runs tests on the Slurm and Prometheus of a newer Debian release. pytest and gpustats stay on this machine.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

releases=(trixie forky)
# These run inside the root, as they start other programs by fixed paths.
daemons=(munged mariadbd mariadb mariadb-install-db slurmdbd slurmctld slurmd)
# These run outside it with its libraries, so that any user can start them and they see this machine's files.
clients=(munge sacct sacctmgr salloc sbatch scancel scontrol sinfo squeue srun slurmrestd prometheus promtool)

fail() {
    echo "$1" >&2
    exit 1
}

# Writes into the folder a stand-in for each program, which starts the root's.
write_launchers() {
    local root=$1 folder=$2 name loader libraries program
    for name in "${daemons[@]}"; do
        printf '#!/bin/bash\nexec %q %q %q "$@"\n' "$PWD/scripts/in-root.sh" "$root" "$name" >"$folder/$name"
    done
    loader=$(compgen -G "$root/usr/lib/*/ld-linux*.so.*")
    libraries=$(dirname "$loader"):$(dirname "$loader")/slurm-wlm
    for name in "${clients[@]}"; do
        program=$(PATH=$root/usr/bin:$root/usr/sbin type -P "$name")
        printf '#!/bin/bash\nexec %q --library-path %q %q "$@"\n' "$loader" "$libraries" "$program" >"$folder/$name"
    done
    chmod 755 "$folder" "$folder"/*

    # With this link a path through the root, such as PluginDir, means the same inside and outside.
    mkdir -p "$root$(dirname "$root")"
    [[ -L $root$root ]] || ln -s / "$root$root"
}

# The test files that start Slurm, and those of the accounting and the recording rules.
default_tests() {
    grep -rlE --include='test_*.py' 'tests\.support\.slurm|support import .*\bslurm\b' tests | sort
    printf '%s\n' tests/accounting/test_figures.py tests/ledger/ingest/test_capture.py \
        tests/infra/test_rules.py tests/telemetry/test_prometheus_client.py
}

test_on() (
    root=$(scripts/debian-root.sh "$1") || exit
    launchers=$(mktemp -d)
    trap 'rm -rf "$launchers"' EXIT
    write_launchers "$root" "$launchers"
    export PATH=$launchers:$PATH TEST_SLURM_ROOT=$root CI=true # a test that cannot start Slurm fails
    echo "== Debian $1: $(slurmd -V), $(prometheus --version 2>&1 | sed -n '1s/ (.*//p')"
    .venv/bin/pytest "${@:2}"
)

((EUID == 0)) || fail "Run this as root, which Slurm's daemons and chroot need."
export TMPDIR=/tmp # the one folder that the roots share
[[ -z ${1:-} ]] || releases=("$1")
arguments=("${@:2}")
((${#arguments[@]})) || mapfile -t arguments < <(printf '%s\n' -n 2 --dist loadfile && default_tests)

failed=()
for release in "${releases[@]}"; do
    test_on "$release" "${arguments[@]}" || failed+=("$release")
done
((${#failed[@]} == 0)) || fail "The tests failed on: ${failed[*]}."
