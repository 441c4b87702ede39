#!/usr/bin/env bash
# Builds a small Debian with that release's Slurm and Prometheus, once, and prints its folder. Run it as root.
set -euo pipefail
release=$1
root=/var/tmp/gpustats-debian/$release
here=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/usr/sbin:/sbin

build() {
    echo "Building Debian $release in $root, which takes a few minutes."
    if ! command -v debootstrap >/dev/null; then
        apt-get -qq update
        "$here/apt-install.sh" debootstrap
    fi
    # An older debootstrap has no script for a newer release, and the one for sid suits them all.
    [[ -x $root/usr/bin/apt-get && ! -d $root/debootstrap ]] || debootstrap --variant=minbase "$release" "$root" "" sid

    # Reach the archive as this machine does.
    cp /etc/hosts "$root/etc/hosts"
    apt-config dump | { grep -E '^Acquire::(Check-|https?::Proxy)' || true; } >"$root/etc/apt/apt.conf.d/as-host"
    printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d" # so that no package starts its service
    chmod +x "$root/usr/sbin/policy-rc.d"

    "$here/in-root.sh" "$root" apt-get -qq update
    DEBIAN_FRONTEND=noninteractive "$here/in-root.sh" "$root" apt-get -qq install --no-install-recommends \
        slurmctld slurmd slurmdbd slurmrestd slurm-client slurm-wlm-jwt-plugin munge mariadb-server \
        prometheus promtool curl procps hostname
    touch "$root/ready"
}

# Its programs run as root, and anyone could have made a folder of this name in /var/tmp.
mkdir -p "$root"
for folder in "$(dirname "$root")" "$root"; do
    if [[ -L $folder || ! -O $folder ]]; then
        echo "$folder is a link or belongs to another user; remove it and try again." >&2
        exit 1
    fi
done
[[ -e $root/ready ]] || build >&2
echo "$root"
