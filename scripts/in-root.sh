#!/usr/bin/env bash
# Usage: in-root.sh ROOT COMMAND...
# Runs a command in a root from debian-root.sh. It shares this machine's /tmp, devices and network.
set -euo pipefail
PATH=/usr/sbin:/usr/bin:/sbin:/bin

# The mounts are private, and end with the command's last process.
# shellcheck disable=SC2016
exec unshare --mount bash -ec '
    for folder in dev proc sys tmp; do mount --rbind "/$folder" "$0/$folder"; done
    exec chroot "$0" "$@"' "$@"
