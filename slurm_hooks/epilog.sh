#!/bin/bash
# Slurm's Epilog: takes the job out of every mapping file.
self=$(PATH=/usr/bin:/bin readlink -f "$0")
# shellcheck source=slurm_hooks/guard.bash
source "${self%/*}/guard.bash" && guarded epilog 9
exit 0
