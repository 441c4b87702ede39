#!/usr/bin/env bash
# Installs packages, as root, without starting their services now or at the next boot.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
policy=/usr/sbin/policy-rc.d
saved=$policy.before-gpustats
ours=$'#!/bin/sh\n# Written by the set-up of gpustats, and removed when it ends.\nexit 101'

boot_links() {
    find /etc/systemd/system/{multi-user,sockets,timers}.target.wants /etc/rc2.d \
        -type l ! -name 'K*' ! -name '*.target' 2>/dev/null || true
}

restore() {
    local link
    rm -f "$policy"
    if [[ -e $saved || -L $saved ]]; then mv "$saved" "$policy"; fi
    for link in $(boot_links); do
        grep -qxF "$link" <<<"$before" && continue
        case $link in
            /etc/rc2.d/*) update-rc.d "${link#/etc/rc2.d/S??}" disable >/dev/null 2>&1 || rm -f "$link" ;;
            *) rm -f "$link" ;;
        esac
    done
}

before=$(boot_links)
# Packages ask policy-rc.d before they start a service, and 101 forbids it. A killed run may have left ours there.
if [[ -e $policy || -L $policy ]] && [[ $(cat "$policy" 2>/dev/null) != "$ours" ]]; then mv "$policy" "$saved"; fi
trap restore EXIT
echo "$ours" >"$policy"
chmod 755 "$policy"

DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    apt-get install -qq --no-install-recommends --no-remove -o DPkg::Lock::Timeout=300 "$@" </dev/null >/dev/null
