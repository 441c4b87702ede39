# Makes Slurm run a hook beside the site's own scripts. KEY is Prolog or Epilog.
#
# Slurm drains the node if a line matches no file, or if a file that it matches fails.

hook_path() { echo "$TARGET/${1,,}.sh"; }

# The folder that holds the hook and a wrapper of the site's script, since Slurm before 24.05 takes only one line.
wrapper_folder() { echo "$BASE/${1,,}.d"; }

is_pattern() { [[ $1 == *[*?[]* ]]; }

# A link would change the site script's $0, so a wrapper runs it.
wrapper_text() { printf '#!/bin/bash\nexec %q "$@"\n' "$1"; }

# wrapped_script KEY: prints the script that the wrapper runs, or nothing if there is none or someone has edited it.
wrapped_script() {
    local wrapper script
    wrapper=$ROOT$(wrapper_folder "$1")/10-site
    [[ -f $wrapper ]] || return 0
    script=$(sed -nE 's/^exec (.*) "\$@"$/\1/p' "$wrapper" | sed -E 's/\\(.)/\1/g')
    if [[ $(<"$wrapper") == "$(wrapper_text "$script")" ]]; then echo "$script"; fi
}

# uses_wrapper_folder KEY
uses_wrapper_folder() { grep -qxF "$(wrapper_folder "$1")/*" <<<"$(setting "$1")"; }

# runs_hook KEY: whether one of the key's scripts is the hook, links to it or calls it.
runs_hook() {
    local hook script file
    hook=$(hook_path "$1")
    while read -r script; do
        [[ $script != "$hook" ]] || return 0
        while read -r file; do
            if [[ $file -ef $ROOT$hook ]] || grep -qs "^[^#]*$hook" "$file"; then return 0; fi
        done < <(compgen -G "$(path_here "$script")")
    done < <(setting "$1")
    return 1
}

# refuse_unresolved_script KEY: stops at a relative script that is not beside slurm.conf, as its wrapper would fail.
refuse_unresolved_script() {
    local script
    if is_configless; then return; fi
    while read -r script; do
        if [[ -z $script || $script == /* || -e $(path_here "$script") ]] || is_pattern "$script"; then continue; fi
        fail "The $1 $script is relative to slurm.conf's folder, but there is no $(path_here "$script")." \
            "Put it there, or name the slurm.conf that slurmd reads with --slurm-conf. Nothing was installed."
    done < <(
        setting "$1"
        if uses_wrapper_folder "$1"; then wrapped_script "$1"; fi
    )
}

# warn_unless_executable KEY PATH
warn_unless_executable() {
    [[ -f $ROOT$2 && -x $ROOT$2 ]] ||
        warn "the $1 $2 is missing or not executable${ROOT:+ in $ROOT}. Slurm drains a node that cannot run it."
}

# fix_relative_wrapper KEY: release 0.1.0 wrote a relative name into the wrapper, which then exits 127.
fix_relative_wrapper() {
    local key=$1 folder script
    folder=$(wrapper_folder "$key")
    script=$(wrapped_script "$key")
    [[ -n $script && $script != /* ]] || return 0
    wrapper_text "$(path_on_node "$script")" | put 755 "$folder/10-site"
    echo "Fixed $folder/10-site, which could not find $script. If it drained this node, resume the node."
}

# check_wrapper KEY: for a slurm.conf that already names the wrapper's folder.
check_wrapper() {
    local key=$1 folder script
    folder=$(wrapper_folder "$key")
    if [[ ! -e $ROOT$folder/10-site ]]; then
        warn "this node has no $folder/10-site, so your own $key does not run here. Copy it from another node."
        return
    fi
    script=$(wrapped_script "$key")
    [[ -n $script ]] || return 0
    warn_unless_executable "$key" "$script"
    if is_cached_conf && [[ $script == "$NODE_CONF_FOLDER"/* ]]; then
        script=${script#"$NODE_CONF_FOLDER"/}
        CONF_CHANGES+=("$key=$script    # in place of $folder/*, so that the controller sends it again")
        advise_further_line "$key" "$script"
    fi
}

# advise_further_line KEY SCRIPT
advise_further_line() {
    CONF_CHANGES+=("$1=$(hook_path "$1")    # a further line; before Slurm 24.05, call this from $2 instead")
}

# is_matched_by_other_key KEY PATH: whether Slurm would run a file as both the prolog and the epilog.
is_matched_by_other_key() {
    local other_key=Prolog pattern
    if [[ $1 == Prolog ]]; then other_key=Epilog; fi
    while read -r pattern; do
        # shellcheck disable=SC2053 # it is a pattern
        if [[ $2 == $(path_on_node "$pattern") ]]; then return 0; fi
    done < <(setting "$other_key")
    return 1
}

# add_to_pattern KEY PATTERN: gives the hook a name that the pattern matches. Returns 1 if there is no safe one.
add_to_pattern() {
    local key=$1 hook pattern folder name
    hook=$(hook_path "$key")
    pattern=$(path_on_node "$2")
    folder=${pattern%/*}
    name=${pattern##*/}
    [[ $name == *\** ]] || return 1
    name=${name/\*/50-gpustats}
    if is_pattern "$folder/$name" || is_matched_by_other_key "$key" "$folder/$name"; then return 1; fi

    mkdir -p "$ROOT$folder" || exit
    if [[ $(stat -L -c %d "$ROOT$folder") == "$(stat -c %d "$ROOT$hook")" ]]; then
        ln -sfrT "$ROOT$hook" "$ROOT$folder/$name" || exit
    else
        # Another file system may be shared with nodes that have no hooks yet, and a dead link would drain them.
        printf '#!/bin/bash\n[[ ! -x %s ]] || exec %s\n' "$hook" "$hook" | put 755 "$folder/$name" || exit
    fi
    echo "Linked $folder/$name, which $key=$2 already runs."
}

# wrap KEY SCRIPT
wrap() {
    local key=$1 folder script
    folder=$(wrapper_folder "$key")
    script=$(path_on_node "$2")
    warn_unless_executable "$key" "$script"
    wrapper_text "$script" | put 755 "$folder/10-site"
    ln -sfrT "$ROOT$(hook_path "$key")" "$ROOT$folder/50-gpustats"
    CONF_CHANGES+=("$key=$folder/*    # in place of $script, which it runs too")
}

# is_sent_by_controller SCRIPT
is_sent_by_controller() { [[ $1 != /* ]] && is_configless; }

# attach KEY
attach() {
    local key=$1 scripts script
    fix_relative_wrapper "$key"
    if uses_wrapper_folder "$key"; then check_wrapper "$key"; fi
    if runs_hook "$key"; then return; fi

    mapfile -t scripts < <(setting "$key")
    for script in "${scripts[@]}"; do
        if ! is_sent_by_controller "$script" && add_to_pattern "$key" "$script"; then return; fi
    done

    if ((${#scripts[@]} == 0)); then
        CONF_CHANGES+=("$key=$(hook_path "$key")")
    elif ((${#scripts[@]} > 1)); then
        advise_further_line "$key" "${scripts[-1]}"
    elif is_pattern "${scripts[0]}"; then
        advise_further_line "$key" "a script that ${scripts[0]} matches"
    elif is_sent_by_controller "${scripts[0]}"; then
        # The controller sends a script only while slurm.conf names it, so that line must stay.
        advise_further_line "$key" "${scripts[0]}"
    else
        wrap "$key" "${scripts[0]}"
    fi
}
