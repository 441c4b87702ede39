#!/usr/bin/env bash
# Runs every static check, and fails at the end if any of them did.
set -euo pipefail
cd "$(dirname "$0")/.."

# mypy and makemigrations load the settings, which must not touch the developer's own database.
GPUSTATS_DATA_DIR=$(mktemp -d)
export GPUSTATS_DATA_DIR SLURM_JOB_METRICS_DATABASE_URL=""
trap 'rm -rf "$GPUSTATS_DATA_DIR"' EXIT
PATH=$PWD/.venv/bin:$PATH

failed=()
check() {
    echo "== $*"
    "$@" || failed+=("$1")
}

# Hooks have no suffix, so a script is also known by its first line.
scripts=()
while IFS= read -r -d '' file; do
    if [[ $file == *.sh || $file == *.bash ]] || head -n 1 "$file" | grep -aqE '^#!.*[/ ](ba|da)?sh( |$)'; then
        scripts+=("$file")
    fi
done < <(find . -type d \( -name '.?*' ! -name .ci ! -name .github -o -name __pycache__ \) -prune -o -type f -print0)

check ruff check .
check ruff format --check .
check mypy
check lint-imports
check shellcheck --external-sources "${scripts[@]}"
check python manage.py makemigrations --check --dry-run

if ((${#failed[@]})); then
    echo "These checks failed: ${failed[*]}." >&2
    exit 1
fi
