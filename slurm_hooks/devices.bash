# From Slurm's names for a job's devices to dcgm-exporter's: <gpu>, or <gpu>.<GPU_I_ID> for a MIG instance.
#
# A listing has a line for each card and each MIG instance: NAME UUID MINOR, with "-" for an unknown minor.

DEVICE_NAME='^[0-9]+(\.[0-9]+)?$'

smi() {
    # A stuck nvidia-smi may not die, so it must hold none of Slurm's pipes.
    timeout -s KILL "$CALL_LIMIT" nvidia-smi "$@" 2>/dev/null
}

list_devices() {
    local cards table="" details=""
    cards=$(smi -L) || return
    # -L numbers the MIG devices of a card in turn; only the summary table gives their instance ids.
    if [[ $cards == *"UUID: MIG-"* ]]; then table=$(smi) || return; fi
    if [[ $GPUSTATS_GPU_ORDER == minor ]]; then details=$(smi -q) || return; fi
    printf '%s\n' "$table" "$details" "$cards" | awk '
        /^\| MIG devices:/ { in_mig = 1 }
        /^\| Processes:/ { in_mig = 0 }
        in_mig && /^\| +[0-9]+ +[0-9]+ +[0-9]+ +[0-9]+ +\|/ { instance[$2, $5] = $3 }
        /^ +GPU UUID +:/ { described = $NF }
        /^ +Minor Number +: +[0-9]+/ { minor[described] = $NF }
        /\(UUID: / { uuid = $NF; sub(/\)$/, "", uuid) }
        /^GPU [0-9]+: .*\(UUID: / { card = $2 + 0; print card, uuid, (uuid in minor ? minor[uuid] : "-") }
        /^ +MIG .*\(UUID: / {
            device = $(NF - 2) + 0
            print card "." ((card, device) in instance ? instance[card, device] : "?"), uuid, "-"
        }'
}

# name_of_uuid UUID LISTING
name_of_uuid() {
    local uuid=$1 instance=""
    if [[ $uuid =~ ^MIG-(GPU-[^/]+)/([0-9]+)/[0-9]+$ ]]; then # drivers before R470
        uuid=${BASH_REMATCH[1]} instance=.${BASH_REMATCH[2]}
    fi
    awk -v uuid="$uuid" -v instance="$instance" '$2 == uuid { print $1 instance; exit }' <<<"$2"
}

# name_of_position NUMBER LISTING. Prints nothing rather than guess, since a wrong label charges the wrong job.
name_of_position() {
    local entries entry
    if [[ $GPUSTATS_GPU_ORDER != index && $GPUSTATS_GPU_ORDER != minor ]]; then
        IFS=', ' read -ra entries <<<"$GPUSTATS_GPU_ORDER"
        entry=${entries[$1]:-}
        if [[ $entry == GPU-* || $entry == MIG-* ]]; then name_of_uuid "$entry" "$2"; else echo "$entry"; fi
    elif [[ $2 == *MIG-* ]]; then
        log "this node has MIG instances, so Slurm's numbers are not DCGM's; list the devices in GPUSTATS_GPU_ORDER"
    elif [[ $GPUSTATS_GPU_ORDER == index ]]; then
        echo "$1"
    elif [[ -n $2 ]] && ! grep -q ' -$' <<<"$2"; then
        sort -n -k 3 <<<"$2" | awk -v line="$(($1 + 1))" 'NR == line { print $1 }'
    fi
}

# Slurm's names for the job's devices, one a line. Takes the listing.
allocated() {
    local list=${SLURM_JOB_GPUS:-} visible=${CUDA_VISIBLE_DEVICES:-} entries entry
    # UUIDs are exact. With no listing to find them in, whole cards still have their numbers.
    if [[ -z $list || $visible == *MIG-* || ($visible == *GPU-* && -n $1) ]]; then list=$visible; fi
    IFS=', ' read -ra entries <<<"$list"
    for entry in "${entries[@]}"; do
        if [[ $entry =~ ^([0-9]{1,3})(-([0-9]{1,3}))?$ ]]; then
            seq "${BASH_REMATCH[1]}" "${BASH_REMATCH[3]:-${BASH_REMATCH[1]}}"
        elif [[ -n $entry && $entry != NoDevFiles ]]; then
            echo "$entry"
        fi
    done
}

# The listing that reconcile saved, if it is recent and has the job's UUIDs; else a new one. The saved one starts a job
# sooner, and is right under PrologFlags=RunInJob, where nvidia-smi sees only the job's cards and numbers them from 0.
current_listing() {
    local saved="" entry
    if [[ -n $(find "$SAVED_LISTING" -mmin -15 2>/dev/null) ]]; then saved=$(<"$SAVED_LISTING"); fi
    # A listing from before the order became "minor" has no minor numbers.
    if [[ $GPUSTATS_GPU_ORDER == minor && $saved != *MIG-* && $saved == *" -"* ]]; then saved=""; fi
    while read -r entry; do
        if [[ $entry == *-* && -z $(name_of_uuid "$entry" "$saved") ]]; then saved=""; fi
    done < <(allocated "$saved")
    if [[ -n $saved ]]; then echo "$saved"; else list_devices; fi
}

# The mapping files of the job's devices, one a line.
job_devices() {
    local listing entry name
    [[ -n $(allocated "") ]] || return 0
    listing=$(current_listing) || log "nvidia-smi is missing, failed or took over $CALL_LIMIT s"
    while read -r entry; do
        if [[ $entry =~ ^[0-9]{1,3}$ ]]; then
            name=$(name_of_position "$entry" "$listing")
        else
            name=$(name_of_uuid "$entry" "$listing")
        fi
        if [[ $name =~ $DEVICE_NAME ]]; then
            echo "$name"
        else
            log "job $SLURM_JOB_ID: cannot tell which device '$entry' is (order: $GPUSTATS_GPU_ORDER), so it has no label"
        fi
    done < <(allocated "$listing")
}
