#!/bin/bash
# Installs the hooks on this node and prints what is left to do. It never edits slurm.conf or the site's scripts.
set -eo pipefail
shopt -s nullglob
umask 022
# shellcheck source=slurm_hooks/guard.bash
source "$(dirname "$(readlink -f "$0")")/guard.bash"

USAGE="Usage: install.sh [--log-only] [--slurm-conf FILE] [--root DIR]"
BASE=/etc/gpustats
TARGET=$BASE/slurm_hooks
UNITS=/etc/systemd/system
root="" conf="" log_only=false changes=()

fail() {
    echo "$*" >&2
    exit 1
}

# A Slurm configuration file without its comments, and with the files that it includes.
flatten() {
    local line pattern file
    ((${2:-0} < 10)) || fail "$1 includes itself."
    [[ -f $1 && -r $1 ]] || fail "Cannot read $1; name the node's slurm.conf with --slurm-conf."
    while read -r line || [[ -n $line ]]; do
        if [[ ${line,,} != include[[:space:]]* ]]; then
            echo "$line"
            continue
        fi
        read -r _ pattern <<<"$line"
        if [[ $pattern == /* ]]; then pattern=$root$pattern; else pattern=$(dirname "$1")/$pattern; fi
        file=$(compgen -G "${pattern//%c/*}") || fail "Cannot read $pattern, which $1 includes."
        while read -r file; do flatten "$file" $((${2:-0} + 1)) || return; done <<<"$file"
    done < <(sed 's/\r//; s/#.*//' "$1")
}

# The values of a slurm.conf key, one a line.
setting() {
    { grep -oiE "(^|[[:space:]])$1[[:space:]]*=[[:space:]]*(\"[^\"]*\"|[^[:space:]]+)" <<<"$slurm_conf" || true; } |
        sed -E 's/^[^=]*=[[:space:]]*//; s/"//g'
}

# Prints the script that touches the mapping files: this one, or one that it names.
find_recipe() {
    local code path file
    [[ -f $1 ]] && grep -qI . "$1" || return 0
    code=$(sed '/^[[:space:]]*#/d' "$1")
    if grep -qiE 'dcgm.?(hpc.?)?job.?map' <<<"$code" || [[ $code == *"$DCGM_HPC_JOB_MAPPING_DIR"* ]]; then
        echo "$1"
    elif (($2 < 2)); then
        while read -r path; do
            # Also beside the script, for a path that starts with a variable.
            while read -r file; do find_recipe "$file" $(($2 + 1)); done < <(
                compgen -G "$root$path" || compgen -G "${1%/*}$path"
            )
        done < <(grep -oE '/[[:alnum:]_.*/-]+' <<<"$code" | grep -vE '^/(dev|proc|sys)/|^[/*]+$')
    fi
}

refuse_task_recipe() {
    local key script writer found=()
    for key in TaskProlog TaskEpilog; do
        while read -r script; do
            [[ -r $root$script ]] || fail "Cannot read $script, the $key, to see whether it writes the mapping files."
            writer=$(find_recipe "$root$script" 0 | sed -n 1p)
            [[ -z $writer ]] || found+=("  $key=$script, or the lines of $writer that write the mapping files")
        done < <(setting "$key")
    done
    ((${#found[@]})) || return 0
    {
        echo "A task script writes dcgm-exporter's mapping files, and would fail every GPU job once they are root's."
        echo "Remove these from $conf and run 'scontrol reconfigure' before you install for good:"
        printf '%s\n' "${found[@]}"
    } >&2
    $log_only || fail "Nothing was installed. Until then, --log-only is safe."
}

# Renames into place, so that a hook that is running keeps its old file.
put() {
    mkdir -p "$root${2%/*}"
    cat >"$root$BASE/.next"
    chmod "$1" "$root$BASE/.next"
    mv -fT "$root$BASE/.next" "$root$2"
}

copy_hooks() {
    local file
    mkdir -p "$root$TARGET"
    if $log_only; then touch "$root$TARGET/log-only"; fi
    for file in "$HERE"/*.bash; do put 644 "$TARGET/${file##*/}" <"$file"; done
    for file in prolog.sh epilog.sh reconcile.sh; do put 755 "$TARGET/$file" <"$HERE/$file"; done
    [[ -e $root$TARGET/hooks.conf ]] || put 644 "$TARGET/hooks.conf" <"$HERE/hooks.conf"
    $log_only || rm -f "$root$TARGET/log-only"
}

# attach Prolog|Epilog
attach() {
    local key=$1 ours=$TARGET/${1,,}.sh folder=$BASE/${1,,}.d scripts script name
    mapfile -t scripts < <(setting "$key")
    for script in "${scripts[@]}"; do
        if [[ $script == "$ours" ]] || grep -qs "^[^#]*$ours" "$root$script"; then return; fi
    done
    for script in "${scripts[@]}"; do
        name=${script##*/}
        name=${name/\*/50-gpustats}
        if [[ ${script##*/} == *\** && ${script%/*}$name != *[*?[]* ]]; then
            mkdir -p "$root${script%/*}"
            ln -sfrT "$root$ours" "$root${script%/*}/$name"
            echo "Linked ${script%/*}/$name, which $key=$script already runs."
            return
        fi
    done
    if ((${#scripts[@]} != 1)); then # only a Slurm that takes several lines can have several
        changes+=("$key=$ours")
        return
    fi
    if [[ ${scripts[0]} == *[*?[]* ]]; then
        echo "Link $ours under a name that $key=${scripts[0]} matches, if you have not yet."
        return
    fi
    # Slurm 22.05 takes one path or pattern, so a folder holds both. A link would change the site script's $0.
    printf '#!/bin/bash\nexec %q "$@"\n' "${scripts[0]}" | put 755 "$folder/10-site"
    ln -sfrT "$root$ours" "$root$folder/50-gpustats"
    changes+=("$key=$folder/*    # in place of ${scripts[0]}, which it runs too")
}

require_alloc_flag() {
    local flags
    flags=$(setting PrologFlags | tail -n 1)
    # The others imply Alloc.
    [[ ,${flags,,}, =~ ,(alloc|contain|x11|runinjob), ]] || changes+=("PrologFlags=${flags:+$flags,}Alloc")
}

install_units() {
    local unit
    exporter=nvidia-dcgm-exporter
    for unit in "$root"{/etc,/usr/lib,/lib}/systemd/system/{dcgm-exporter,dcgm_exporter}.service; do
        if [[ -e $unit ]]; then exporter=$(basename "$unit" .service); fi
    done
    unit=$(<"$HERE/systemd/dcgm-exporter.conf")
    put 644 "$UNITS/$exporter.service.d/gpustats.conf" <<<"${unit/\/var\/run\/dcgm_job_maps/"$DCGM_HPC_JOB_MAPPING_DIR"}"
    for unit in gpustats-reconcile.{service,timer}; do put 644 "$UNITS/$unit" <"$HERE/systemd/$unit"; done
}

while (($#)); do
    case $1 in
        --log-only) log_only=true ;;
        --root)
            [[ -d ${2:-} ]] || fail "--root takes a folder that exists."
            root=$(readlink -f "$2") && shift
            ;;
        --slurm-conf)
            [[ -n ${2:-} ]] || fail "--slurm-conf takes a file."
            conf=$2 && shift
            ;;
        -h | --help) echo "$USAGE" && exit ;;
        *) fail "$USAGE" ;;
    esac
    shift
done
root=${root%/}
[[ -n $root ]] || ((EUID == 0)) || fail "Run this as root."
[[ -n $conf$root ]] || conf=${SLURM_CONF:-}
for file in "$root"{/etc/slurm,/etc/slurm-llnl,/run/slurm/conf,/usr/local/etc}/slurm.conf; do
    if [[ -z $conf && -e $file ]]; then conf=$file; fi
done
[[ -n $conf ]] || fail "Cannot find slurm.conf; name it with --slurm-conf."
slurm_conf=$(flatten "$conf")
settings=$root$TARGET/hooks.conf
[[ -e $settings ]] || settings=$HERE/hooks.conf
read_settings "$settings" || fail "$settings is not valid bash."
for program in flock timeout awk; do command -v "$program" >/dev/null || fail "The hooks need $program; install it."; done

if $log_only && [[ -e $root$TARGET/prolog.sh && ! -e $root$TARGET/log-only ]]; then
    fail "The hooks are already on, and --log-only would leave the ids of running jobs in the mapping files for good."
fi

refuse_task_recipe
copy_hooks
echo "Installed the hooks in $root$TARGET."
attach Prolog
attach Epilog
require_alloc_flag
if ((${#changes[@]})); then
    echo "Once this has run on every node that runs slurmd, set these in slurm.conf and run 'scontrol reconfigure':"
    printf '  %s\n' "${changes[@]}"
fi
if $log_only; then
    echo "The hooks only log: see 'journalctl -t gpustats-hooks'. Run this again without --log-only to turn them on."
else
    install_units
    echo "On a GPU node, run:"
    printf '  systemctl %s\n' daemon-reload "enable --now gpustats-reconcile.timer" "restart $exporter"
fi
