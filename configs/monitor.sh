#!/usr/bin/env bash
# Runs a script under xla-launch, and Prometheus beside it, until Ctrl-C: monitor.sh XLA_LAUNCH SCRIPT
set -euo pipefail
configs=$(dirname "$0")
command -v prometheus >/dev/null || { echo "prometheus is not installed: apt-get install prometheus" >&2; exit 1; }

data=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$data"' EXIT
prometheus --config.file="$configs/prometheus/prometheus.yml" --storage.tsdb.path="$data" \
    --web.listen-address="127.0.0.1:${PORT:-9091}" --log.level=warn &
"$1" run --config "$configs/monitored.toml" "$2" &
echo "Open http://127.0.0.1:${PORT:-9091}/ and graph rate(xla_launch_launches_total[30s]). Ctrl-C stops both."
wait -n
