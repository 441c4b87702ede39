#!/usr/bin/env bash
# Creates .venv with the given requirements file and the project in it. It installs no system package.
set -euo pipefail
cd "$(dirname "$0")/.."
requirements=$1
python=.venv/bin/python

fail() {
    echo "$1" >&2
    exit 1
}

suitable() {
    "$1" -c 'import sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

find_python() {
    local name names=(python3 python3.{11..20} /usr/bin/python3)
    [[ -z ${PYTHON:-} ]] || names=("$PYTHON")
    for name in "${names[@]}"; do
        suitable "$name" && echo "$name" && return
    done
    fail "gpustats needs Python 3.11 or later; install it, and set PYTHON to its path if it is not on PATH."
}

# Debian and Ubuntu ship Python without ensurepip. Their pip package can be unpacked without root and without
# installing it, and the package lists that this takes go to the scratch folder too.
unpack_pip() (
    cd "$1"
    mkdir -p lists/partial cache
    apt=(apt-get -qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update >log 2>&1 || true
    "${apt[@]}" download python3-pip-whl && dpkg-deb --extract ./*.deb .
)

add_pip() {
    "$python" -m ensurepip >/dev/null 2>&1 && return
    echo "This Python has no ensurepip, so pip comes from the distribution's archive, into .venv only."
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    if ! command -v apt-get >/dev/null || ! unpack_pip "$scratch"; then
        fail "Could not get pip; install your system's venv package (python3-venv on Debian and Ubuntu) and try again."
    fi
    local wheels=("$scratch"/usr/share/python-wheels/pip-*.whl)
    "$python" "${wheels[0]}/pip" install --quiet --ignore-installed pip
}

if [[ ! -e .venv/pyvenv.cfg ]]; then
    base=$(find_python)
    echo "Creating .venv with $("$base" --version)."
    "$base" -m venv --without-pip .venv
fi
suitable "$python" || fail "The Python in .venv is gone or older than 3.11; remove .venv and try again."

# The folder is part of the stamp, because an editable install points at it.
stamp=.venv/$requirements.stamp
wanted="$(cat requirements.txt "$requirements" pyproject.toml | cksum) $PWD"
[[ -f $stamp && $(<"$stamp") == "$wanted" ]] && exit

"$python" -m pip --version >/dev/null 2>&1 || add_pip
echo "Installing $requirements into .venv."
"$python" -m pip install --quiet --disable-pip-version-check --requirement "$requirements" --editable . ||
    fail "pip could not install $requirements; fix the error above and try again."
echo "$wanted" >"$stamp"
