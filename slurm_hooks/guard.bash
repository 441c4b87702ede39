# Settings, the log, and the guard that keeps any failure or hang away from Slurm, which would drain the node.
HERE=${BASH_SOURCE[0]%/*}

# Slurm sets no PATH, and the one that bash then makes up may hold the working folder.
[[ $(declare -p PATH) == "declare -x"* ]] || unset PATH
export PATH=${PATH:+$PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C

read_settings() {
    if [[ -e $1 ]]; then
        bash -n "$1" || return
        eval "$(tr -d '\r' <"$1")"
    fi
    : "${DCGM_HPC_JOB_MAPPING_DIR:=/var/run/dcgm_job_maps}" "${GPUSTATS_GPU_ORDER:=index}"
}

log() {
    timeout -s KILL 1 logger -t gpustats-hooks -- "$*" 2>/dev/null
    echo "gpustats-hooks: $*" >&2
}

# guarded MODE SECONDS
guarded() {
    timeout -s KILL "$2" bash "$HERE/map-jobs.bash" "$1" </dev/null && return
    local status=$?
    log "$1${SLURM_JOB_ID:+ of job $SLURM_JOB_ID} gave up (status $status, time limit $2 s)"
}
