#!/usr/bin/env bash
# Sees that the programs for "demo", "test" or "lint" are there. Installs the missing ones with apt, or names them.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

required=()
optional=()

# Takes names of programs and patterns of files. One match is enough.
found() {
    local name
    for name; do
        if command -v "$name" >/dev/null || compgen -G "$name" >/dev/null; then return; fi
    done
    return 1
}

# Each takes a package, then what shows that it is not needed. Tests skip what they can't get of the optional ones.
need() { found "${@:2}" || required+=("$1"); }
want() { found "${@:2}" || optional+=("$1"); }

available() {
    [[ $(LC_ALL=C apt-cache policy "$1" 2>/dev/null) =~ Candidate:\ [0-9] ]]
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

fail() {
    echo "$1" >&2
    exit 1
}

need python3 "${PYTHON:-python3}" python3.{11..20}
case $1 in
    demo) need prometheus prometheus ;;
    lint) need shellcheck shellcheck ;;
    test)
        need prometheus prometheus
        need promtool promtool
        need postgresql initdb '/usr/lib/postgresql/*/bin/initdb'
        need postgresql-client psql
        need redis-server redis-server
        need curl curl
        need nodejs node
        need npm npm
        need shellcheck shellcheck
        want victoria-metrics victoria-metrics
        want chromium chromium chromium-browser google-chrome
        if ((EUID == 0)); then # Slurm's daemons run only as root.
            for daemon in slurmctld slurmd slurmdbd slurmrestd; do want "$daemon" "$daemon"; done
            want slurm-client sbatch
            want slurm-wlm-jwt-plugin '/usr/lib/*/slurm*/auth_jwt.so' '/usr/lib*/slurm/auth_jwt.so'
            want munge munged
            want mariadb-server mariadbd mysqld
        fi
        ;;
    *) fail "Usage: $0 demo|test|lint" ;;
esac
((${#required[@]} + ${#optional[@]})) || exit 0

if ! found apt-get || { ((EUID != 0)) && ! found sudo; }; then
    ((${#optional[@]} == 0)) || echo "Tests that need these are skipped until you install them: ${optional[*]}."
    ((${#required[@]} == 0)) || fail "Install these (by their Debian names) and try again: ${required[*]}."
    exit 0
fi

# An optional package that the distribution lacks must not cost a password and an update on every run.
worth_updating() {
    local package
    if ((${#required[@]})) || [[ -z $(apt-get indextargets) ]]; then return; fi
    for package in "${optional[@]}"; do available "$package" && return; done
    return 1
}

if worth_updating; then
    echo "Missing: ${required[*]} ${optional[*]}. Updating apt's package lists."
    as_root apt-get -qq update || echo "apt could not update every list; trying with those it has." >&2
fi

packages=()
for package in "${required[@]}"; do
    # Older releases keep promtool in the prometheus package.
    if [[ $package == promtool ]] && ! available promtool; then package=prometheus; fi
    available "$package" || fail "apt has no $package; install it another way (on Ubuntu, enable universe) and try again."
    [[ " ${packages[*]} " == *" $package "* ]] || packages+=("$package")
done
for package in "${optional[@]}"; do
    if available "$package"; then
        packages+=("$package")
    elif [[ $package == chromium ]]; then # Ubuntu has only a snap, which would start the snapd service.
        echo "apt has no chromium, so browser tests are skipped; 'sudo snap install chromium' or Google Chrome will do."
    else
        echo "apt has no $package, so the tests that need it are skipped."
    fi
done
((${#packages[@]})) || exit 0

echo "Installing with apt: ${packages[*]}. No service will be started or enabled."
as_root scripts/apt-install.sh "${packages[@]}" || fail "apt could not install ${packages[*]}; fix the error above and try again."
