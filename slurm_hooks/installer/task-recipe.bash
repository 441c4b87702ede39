# Finds a TaskProlog or TaskEpilog that writes the mapping files, which cannot run beside the hooks.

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
                compgen -G "$ROOT$path" || compgen -G "${1%/*}$path"
            )
        done < <(grep -oE '/[[:alnum:]_.*/-]+' <<<"$code" | grep -vE '^/(dev|proc|sys)/|^[/*]+$')
    fi
}

refuse_task_recipe() {
    local key script file writer to_remove=()
    for key in TaskProlog TaskEpilog; do
        while read -r script; do
            file=$(path_here "$script")
            [[ -r $file ]] ||
                fail "Cannot read $(path_on_node "$script"), the $key, to see whether it writes the mapping files."
            writer=$(find_recipe "$file" 0 | sed -n 1p)
            [[ -z $writer ]] || to_remove+=("  $key=$script, or the lines of $writer that write the mapping files")
        done < <(setting "$key")
    done
    ((${#to_remove[@]})) || return 0
    {
        echo "A task script writes dcgm-exporter's mapping files, and would fail every GPU job once they are root's."
        echo "Remove these from $CONF_FILE and run 'scontrol reconfigure' before you install for good:"
        printf '%s\n' "${to_remove[@]}"
    } >&2
    $LOG_ONLY || fail "Nothing was installed. Until then, --log-only is safe."
}
