#!/bin/bash
# Slurm's Prolog: adds the job to the mapping file of each of its devices.
self=$(PATH=/usr/bin:/bin readlink -f "$0")
# shellcheck source=slurm_hooks/guard.bash
source "${self%/*}/guard.bash" && guarded prolog 9
exit 0
