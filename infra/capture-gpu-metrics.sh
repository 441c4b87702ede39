#!/usr/bin/env bash
# Asks gpustats to capture, for sites that schedule with cron. It prints nothing unless it fails.
#
# Usage: capture-gpu-metrics.sh [URL]     (default: http://127.0.0.1:3020)
#
# In a crontab, give the token a line of its own: on the command's line it would show in ps.
#
#   GPU_METRICS_CAPTURE_TOKEN=...
#   */5 * * * * /opt/gpustats/infra/capture-gpu-metrics.sh https://gpustats.example.org
set -euo pipefail

fail() {
    printf 'capture-gpu-metrics: %s\n' "$1" >&2
    exit 1
}

url=${1:-http://127.0.0.1:3020}
[[ $# -le 1 && $url =~ ^https?:// ]] || fail "give the service's address alone, such as http://127.0.0.1:3020."
url=${url%/}
url=${url%/api/gpu}/api/gpu
command -v curl >/dev/null || fail "curl is not installed, or not on cron's PATH."

token=${GPU_METRICS_CAPTURE_TOKEN:-}
token=${token#"${token%%[![:space:]]*}"}
token=${token%"${token##*[![:space:]]}"}
[[ $token != *[[:cntrl:]]* ]] || fail "GPU_METRICS_CAPTURE_TOKEN holds a line break or another control character; remove it."

# curl reads the header as configuration on stdin, which keeps the token out of its arguments.
authorization() {
    local escaped=${token//\\/\\\\}
    [[ -z $token ]] || printf 'header = "Authorization: Bearer %s"\n' "${escaped//\"/\\\"}"
}

reply=$(authorization | curl --config - --silent --show-error --globoff --data '' \
    --noproxy "localhost,127.0.0.1,${no_proxy:-${NO_PROXY:-}}" --connect-timeout 10 --max-time 900 \
    --write-out '\n%{http_code}' --url "$url" 2>&1) ||
    fail "no answer from $url (${reply%%$'\n'*}); check the address and that gpustats is running."

status=${reply##*$'\n'}
message=""
pattern='"message": ?"(([^"\\]|\\.)*)"'
[[ ! $reply =~ $pattern ]] || message=${BASH_REMATCH[1]}

case $status:$message in
    "200:GPU metrics capture complete") ;;
    429:*) ;; # Too soon after the last capture. The next one carries on from there, so nothing is lost.
    401:*) fail "$url refused the request; set GPU_METRICS_CAPTURE_TOKEN to the server's value ($message)." ;;
    *:) fail "$url answered $status, but not as gpustats does; check the address and any proxy in front of it." ;;
    *) fail "$url answered $status: $message" ;;
esac
