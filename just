#!/usr/bin/env bash
# Runs the justfile, after getting `just` if this machine has none.
set -euo pipefail

root=$(cd "$(dirname "$0")" && pwd)
export FLOWSEER_CACHE=${FLOWSEER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/flowseer}

just=$(command -v just || true)
if [[ -z $just || $just -ef $0 ]]; then
    "$root/scripts/setup" just
    just=$FLOWSEER_CACHE/just/bin/just
fi
exec "$just" --justfile "$root/justfile" "$@"
