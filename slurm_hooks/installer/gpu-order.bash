# Chooses GPUSTATS_GPU_ORDER from gres.conf, or says why the admin must.

ORDER_HELP="see \"Say what Slurm's GPU numbers mean\" in docs/admin/compute-nodes.md"

choose_gpu_order() {
    local settings=$TARGET/hooks.conf gres_conf detection
    [[ -r $CONF_FOLDER/gres.conf ]] || return 0
    if ! gres_conf=$(flatten "$CONF_FOLDER/gres.conf"); then
        warn "gres.conf cannot be read, so check GPUSTATS_GPU_ORDER in $settings; $ORDER_HELP."
        return
    fi
    # Every method that the file names, as it may describe other nodes too.
    detection=$(values_in "${gres_conf,,}" AutoDetect | sort -u | paste -sd ,)

    if [[ $detection == rsmi ]]; then
        warn "gres.conf detects AMD GPUs, whose jobs are labelled by AMD's own prolog and not by these hooks."
    elif grep -q '^[^#]*GPUSTATS_GPU_ORDER=' "$ROOT$settings"; then
        case $detection:$GPUSTATS_GPU_ORDER in
            nvidia:index) warn "AutoDetect=nvidia needs GPUSTATS_GPU_ORDER=minor, but $settings says index." ;;
            nvml:minor) warn "AutoDetect=nvml needs GPUSTATS_GPU_ORDER=index, but $settings says minor." ;;
        esac
    elif [[ $detection == nvidia ]]; then
        printf '%s\n\n%s\n%s\n' "$(<"$ROOT$settings")" "# gres.conf has AutoDetect=nvidia." GPUSTATS_GPU_ORDER=minor |
            put 644 "$settings"
        echo "Set GPUSTATS_GPU_ORDER=minor in $settings, since AutoDetect=nvidia orders GPUs by minor number."
        if [[ -n $(values_in "$gres_conf" File) ]]; then
            warn "if File= in gres.conf leaves out some of this node's GPUs, the order must be a list; $ORDER_HELP."
        fi
    elif [[ $detection != nvml ]]; then
        warn "unless this node uses AutoDetect=nvml, set GPUSTATS_GPU_ORDER in $settings:" \
            "minor for AutoDetect=nvidia or File=/dev/nvidia[0-3]; $ORDER_HELP."
    fi
}
