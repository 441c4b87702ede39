#!/bin/bash
# Installs the hooks on this node and prints what is left to do. It never edits slurm.conf or the site's scripts.
set -eo pipefail
shopt -s nullglob
umask 022
# shellcheck source=slurm_hooks/guard.bash
source "$(dirname "$(readlink -f "$0")")/guard.bash"
# shellcheck source=slurm_hooks/installer/slurm-conf.bash
source "$HERE/installer/slurm-conf.bash"
# shellcheck source=slurm_hooks/installer/task-recipe.bash
source "$HERE/installer/task-recipe.bash"
# shellcheck source=slurm_hooks/installer/attach.bash
source "$HERE/installer/attach.bash"
# shellcheck source=slurm_hooks/installer/gpu-order.bash
source "$HERE/installer/gpu-order.bash"

USAGE="Usage: install.sh [--log-only] [--slurm-conf FILE] [--root DIR]"
BASE=/etc/gpustats
TARGET=$BASE/slurm_hooks
UNITS=/etc/systemd/system
ROOT=""
CONF_FILE=""
LOG_ONLY=false
CONF_CHANGES=()

fail() {
    echo "$*" >&2
    exit 1
}

warn() { echo "Warning: $*" >&2; }

# put MODE PATH: writes standard input to a path on the node, by a rename, so that a running hook keeps its old file.
put() {
    local folder=$ROOT${2%/*}
    local draft=$folder/.gpustats-next.$$ # no pattern matches a name that starts with a dot
    mkdir -p "$folder"
    cat >"$draft"
    chmod "$1" "$draft"
    mv -fT "$draft" "$ROOT$2"
}

copy_hooks() {
    local file
    mkdir -p "$ROOT$TARGET"
    if $LOG_ONLY; then touch "$ROOT$TARGET/log-only"; fi
    for file in "$HERE"/*.bash; do put 644 "$TARGET/${file##*/}" <"$file"; done
    for file in prolog.sh epilog.sh reconcile.sh; do put 755 "$TARGET/$file" <"$HERE/$file"; done
    [[ -e $ROOT$TARGET/hooks.conf ]] || put 644 "$TARGET/hooks.conf" <"$HERE/hooks.conf"
    $LOG_ONLY || rm -f "$ROOT$TARGET/log-only"
}

require_alloc_flag() {
    local flags
    flags=$(setting PrologFlags | tail -n 1)
    # The others imply Alloc.
    [[ ,${flags,,}, =~ ,(alloc|contain|x11|runinjob), ]] || CONF_CHANGES+=("PrologFlags=${flags:+$flags,}Alloc")
}

install_units() {
    local unit
    exporter=nvidia-dcgm-exporter
    for unit in "$ROOT"{/etc,/usr/lib,/lib}/systemd/system/{dcgm-exporter,dcgm_exporter}.service; do
        if [[ -e $unit ]]; then exporter=$(basename "$unit" .service); fi
    done
    unit=$(<"$HERE/systemd/dcgm-exporter.conf")
    put 644 "$UNITS/$exporter.service.d/gpustats.conf" <<<"${unit/\/var\/run\/dcgm_job_maps/"$DCGM_HPC_JOB_MAPPING_DIR"}"
    for unit in gpustats-reconcile.{service,timer}; do put 644 "$UNITS/$unit" <"$HERE/systemd/$unit"; done
}

while (($#)); do
    case $1 in
        --log-only) LOG_ONLY=true ;;
        --root)
            [[ -d ${2:-} ]] || fail "--root takes a folder that exists."
            ROOT=$(realpath --no-symlinks "$2") && shift
            ;;
        --slurm-conf)
            [[ -n ${2:-} ]] || fail "--slurm-conf takes a file."
            CONF_FILE=$2 && shift
            ;;
        -h | --help) echo "$USAGE" && exit ;;
        *) fail "$USAGE" ;;
    esac
    shift
done
ROOT=${ROOT%/}
[[ -n $ROOT ]] || ((EUID == 0)) || fail "Run this as root."
read_slurm_conf
settings=$ROOT$TARGET/hooks.conf
[[ -e $settings ]] || settings=$HERE/hooks.conf
read_settings "$settings" || fail "$settings is not valid bash."
for program in flock timeout awk; do command -v "$program" >/dev/null || fail "The hooks need $program; install it."; done

if $LOG_ONLY && [[ -e $ROOT$TARGET/prolog.sh && ! -e $ROOT$TARGET/log-only ]]; then
    fail "The hooks are already on, and --log-only would leave the ids of running jobs in the mapping files for good."
fi

refuse_task_recipe
refuse_unresolved_script Prolog
refuse_unresolved_script Epilog
copy_hooks
echo "Installed the hooks in $ROOT$TARGET."
attach Prolog
attach Epilog
require_alloc_flag
choose_gpu_order
if ((${#CONF_CHANGES[@]})); then
    echo "Once this has run on every node that runs slurmd, set these in slurm.conf and run 'scontrol reconfigure':"
    printf '  %s\n' "${CONF_CHANGES[@]}"
fi
if $LOG_ONLY; then
    echo "The hooks only log: see 'journalctl -t gpustats-hooks'. Run this again without --log-only to turn them on."
else
    install_units
    echo "On a GPU node, run:"
    printf '  systemctl %s\n' daemon-reload "enable --now gpustats-reconcile.timer" "restart $exporter"
fi
