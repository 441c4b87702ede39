# Finds and reads Slurm's configuration as slurmd does.
#
# A path "on the node" is the one that slurmd uses. With --root, this machine has that file under $ROOT.

# Sets CONF_FILE, CONF_FOLDER (where it is here), NODE_CONF_FOLDER (where it is on the node) and CONF_TEXT.
read_slurm_conf() {
    local folder
    [[ -n $CONF_FILE$ROOT ]] || CONF_FILE=${SLURM_CONF:-}
    # /run/slurm/conf exists only on a configless node, where a slurm.conf elsewhere is a leftover.
    for folder in /run/slurm/conf /etc/slurm /etc/slurm-llnl /usr/local/etc; do
        if [[ -z $CONF_FILE && -e $ROOT$folder/slurm.conf ]]; then CONF_FILE=$ROOT$folder/slurm.conf; fi
    done
    [[ -n $CONF_FILE ]] || fail "Cannot find slurm.conf; name it with --slurm-conf."
    [[ -f $CONF_FILE && -r $CONF_FILE ]] || fail "Cannot read $CONF_FILE; name the node's slurm.conf with --slurm-conf."

    # Slurm does not follow a link to find the folder.
    CONF_FOLDER=$(realpath --no-symlinks "$(dirname "$CONF_FILE")")
    NODE_CONF_FOLDER=$CONF_FOLDER
    if [[ $CONF_FOLDER/ == "$ROOT"/* ]]; then NODE_CONF_FOLDER=${CONF_FOLDER#"$ROOT"}; fi

    CLUSTER_NAME=""
    CONF_TEXT=$(flatten "$CONF_FILE")
}

# Prints a file without its comments, and with continued lines joined.
plain_lines() {
    sed 's/\r//; s/#.*//' "$1" | sed -E ':again; /\\[[:space:]]*$/ { N; s/\\[[:space:]]*\n//; t again }'
}

# flatten FILE [DEPTH]: prints a file's plain lines, with each Include replaced by the lines that it names.
flatten() {
    local file=$1 depth=${2:-0} line name included
    ((depth < 10)) || fail "$file includes itself."
    while read -r line || [[ -n $line ]]; do
        if [[ ${line,,} != include[[:space:]]* ]]; then
            if [[ ${line,,} == *clustername*=* ]]; then CLUSTER_NAME=$(values_in "$line" ClusterName); fi
            echo "$line"
            continue
        fi
        read -r _ name _ <<<"$line"
        [[ $name != *\** ]] || continue # Slurm reads no file for a pattern
        name=${name//%c/${CLUSTER_NAME,,}}
        included=$(path_here "$name")
        # Before 23.02, a relative name starts from the including file's folder.
        if [[ $name != /* && ! -e $included ]]; then included=$(dirname "$file")/$name; fi
        [[ -f $included && -r $included ]] || fail "Cannot read $(path_here "$name"), which $file includes."
        flatten "$included" $((depth + 1))
    done < <(plain_lines "$file")
}

# values_in TEXT KEY: prints the key's values, one a line.
values_in() {
    { grep -oiE "(^|[[:space:]])$2[[:space:]]*=[[:space:]]*(\"[^\"]*\"|[^[:space:]]+)" <<<"$1" || true; } |
        sed -E 's/^[^=]*=[[:space:]]*//; s/"//g; /^$/d'
}

# Prints the values of a slurm.conf key, one a line.
setting() { values_in "$CONF_TEXT" "$1"; }

# Prints the absolute path, on the node, of a script or pattern that slurm.conf names.
path_on_node() {
    if [[ $1 == /* ]]; then echo "$1"; else echo "$NODE_CONF_FOLDER/$1"; fi
}

# Prints where this machine has a file that slurm.conf names.
path_here() {
    if [[ $1 == /* ]]; then echo "$ROOT$1"; else echo "$CONF_FOLDER/$1"; fi
}

# Whether slurm.conf is a configless slurmd's copy.
is_cached_conf() { [[ $CONF_FOLDER == */run/slurm/conf || $CONF_FOLDER == */conf-cache ]]; }

# Whether the controller sends the nodes their configuration, and with it each script that has a relative name.
is_configless() {
    local parameters
    parameters=$(setting SlurmctldParameters)
    [[ ${parameters,,} == *enable_configless* ]] || is_cached_conf
}
