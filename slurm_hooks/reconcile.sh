#!/bin/bash
# For a timer or HealthCheckProgram: clears ids that a missed epilog left, and lists the node's devices.
self=$(PATH=/usr/bin:/bin readlink -f "$0")
# shellcheck source=slurm_hooks/guard.bash
source "${self%/*}/guard.bash" && guarded reconcile 55
exit 0
