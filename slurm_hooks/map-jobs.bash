# Keeps dcgm-exporter's mapping files. Run by guard.bash, with the mode as its argument.
# shellcheck source=slurm_hooks/guard.bash
source "${0%/*}/guard.bash"
# shellcheck source=slurm_hooks/devices.bash
source "$HERE/devices.bash"
shopt -s nullglob
umask 022

JOB_ID='^[1-9][0-9]*$'

fail() {
    log "$*"
    exit 1
}

log_only() { [[ -e $HERE/log-only ]]; }

# Makes the folder root's alone, whatever an earlier recipe left there.
prepare_folder() {
    log_only && return
    case $(readlink -m "$MAPS") in
        / | /tmp | /var/tmp | /run | /run/lock | /dev/shm) fail "the mapping files need a folder of their own, not $MAPS" ;;
    esac
    { mkdir -p "$MAPS" && chown "$EUID" "$MAPS" && chmod 00755 "$MAPS"; } || fail "cannot take over $MAPS"
    if [[ -L $PRIVATE || (-e $PRIVATE && ! -O $PRIVATE) ]]; then rm -rf "$PRIVATE"; fi
    # Private, because whoever can open the lock can hold it. The exporter skips folders.
    (umask 077 && mkdir -p "$PRIVATE") || fail "cannot create $PRIVATE"
}

lock() {
    log_only && return
    { exec 9>"$PRIVATE/lock" && flock -w "$CALL_LIMIT" 9; } || fail "cannot lock $PRIVATE/lock"
}

mapped_devices() {
    local file
    for file in "$MAPS"/*; do
        if [[ ${file##*/} =~ $DEVICE_NAME ]]; then echo "${file##*/}"; fi
    done
}

# Sets `ids` to the job ids in a device's file, each once.
read_ids() {
    local line
    ids=()
    [[ -f $MAPS/$1 && ! -L $MAPS/$1 ]] || return 0
    while IFS=$' \t\r' read -r line || [[ -n $line ]]; do
        if [[ $line =~ $JOB_ID && " ${ids[*]} " != *" $line "* ]]; then ids+=("$line"); fi
    done <"$MAPS/$1"
}

# write_ids DEVICE ID...
write_ids() {
    local file=$MAPS/$1
    shift
    (($#)) || set -- 0
    if log_only; then
        log "log only: would write '$*' to $file"
    elif ! { printf '%s\n' "$@" >"$PRIVATE/next" && mv -fT "$PRIVATE/next" "$file"; }; then
        log "cannot write $file"
    fi
}

# place JOB DEVICE...: afterwards the job is in the files of these devices and of no other, as a requeue may move it.
place() {
    local job=$1 wanted=" ${*:2} " device id others
    lock
    for device in $({ mapped_devices && printf '%s\n' "${@:2}"; } | sort -u); do
        read_ids "$device"
        others=()
        for id in "${ids[@]}"; do [[ $id == "$job" ]] || others+=("$id"); done
        if [[ $wanted == *" $device "* ]]; then
            write_ids "$device" "${others[@]}" "$job"
        elif ((${#others[@]} < ${#ids[@]})); then
            write_ids "$device" "${others[@]}"
        fi
    done
}

prolog() {
    local devices
    mapfile -t devices < <(job_devices)
    ((${#devices[@]})) || return 0
    prepare_folder
    place "$SLURM_JOB_ID" "${devices[@]}"
}

# Goes by the id alone, so it works when the driver does not.
epilog() {
    if log_only; then
        log "log only: would take job $SLURM_JOB_ID out of $MAPS"
    elif [[ -d $MAPS ]]; then
        prepare_folder
        place "$SLURM_JOB_ID"
    fi
}

jobs_here() {
    local nodes=${SLURMD_NODENAME:-} queue
    [[ -n $nodes ]] || nodes=$(timeout -s KILL 5 scontrol show aliases 2>/dev/null | xargs | tr ' ' ,)
    unset "${!SQUEUE_@}" SLURM_CLUSTERS # these would hide jobs
    queue=$(timeout -s KILL "$CALL_LIMIT" squeue --all --noheader --nodelist="${nodes:-${HOSTNAME%%.*}}" \
        --format='%A %T' 2>/dev/null) || return
    awk '$2 != "PENDING" { printf "%s ", $1 }' <<<"$queue"
}

version() { stat -c '%i %z' "$MAPS/$1" 2>/dev/null; }

# Whether a device's file is ours, and holds just these ids.
is_tidy() {
    local file=$MAPS/$1 IFS=$'\n'
    shift
    [[ $(stat -c '%u %a %F' "$file") == "$EUID 644 regular file" && $(<"$file") == "${*:-0}" ]]
}

clear_ended_jobs() {
    local -A seen
    local device id live="" answered=true kept
    for device in $(mapped_devices); do seen[$device]=$(version "$device"); done
    # Asked without the lock, so that a slow controller holds up no job. No answer is not an empty queue.
    if grep -qsr -D skip --exclude-dir="${PRIVATE##*/}" '[1-9]' "$MAPS" && ! live=$(jobs_here); then
        answered=false
        log "squeue is missing or gave no answer, so no id is cleared"
    fi
    lock
    for device in "${!seen[@]}"; do
        [[ $(version "$device") == "${seen[$device]}" ]] || continue # a job may have started since Slurm answered
        read_ids "$device"
        kept=()
        for id in "${ids[@]}"; do
            if ! $answered || [[ " $live" == *" $id "* ]]; then
                kept+=("$id")
            else
                log "job $id is still in $MAPS/$device, but Slurm no longer runs it here"
            fi
        done
        is_tidy "$device" "${kept[@]}" || write_ids "$device" "${kept[@]}"
    done
}

# Saves the listing, and gives a file to each device that has none. A partitioned card is not a device.
note_devices() {
    local listing device
    command -v nvidia-smi >/dev/null || return 0
    listing=$(list_devices) || fail "nvidia-smi failed or took over $CALL_LIMIT s"
    lock
    log_only || { echo "$listing" >"$PRIVATE/next" && mv -fT "$PRIVATE/next" "$SAVED_LISTING"; }
    while read -r device _; do
        if [[ $device =~ $DEVICE_NAME && ! -e $MAPS/$device && $listing != *$'\n'"$device."* ]]; then
            write_ids "$device"
        fi
    done <<<"$listing"
}

reconcile() {
    prepare_folder
    (clear_ended_jobs) # a subshell, so that the lock is free while nvidia-smi runs
    note_devices
}

read_settings "$HERE/hooks.conf" || fail "$HERE/hooks.conf is not valid bash"
MAPS=$DCGM_HPC_JOB_MAPPING_DIR
PRIVATE=$MAPS/.gpustats
SAVED_LISTING=$PRIVATE/devices
CALL_LIMIT=4
[[ $MAPS == /* ]] || fail "DCGM_HPC_JOB_MAPPING_DIR must be an absolute path, not '$MAPS'"
[[ $1 == reconcile || ${SLURM_JOB_ID:-} =~ $JOB_ID ]] || fail "SLURM_JOB_ID is '${SLURM_JOB_ID:-}', which is not a job id"
case $1 in
    prolog) prolog ;;
    epilog) epilog ;;
    reconcile) CALL_LIMIT=15 && reconcile ;;
esac
