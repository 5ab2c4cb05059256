#!/usr/bin/env bash
# Runs a command in examples/duckdb, with that module's build tag. Without a C
# compiler it skips the command, or fails if CI=true.
set -euo pipefail
cd "$(dirname "$0")/../examples/duckdb"
read -r compiler _ < <(go env CC)
if [ "$(go env CGO_ENABLED)" != 1 ] || ! command -v "$compiler" >/dev/null; then
  echo "skipping examples/duckdb: it needs cgo and a C compiler" >&2
  [ "${CI-}" != true ]
  exit
fi
GOFLAGS="$(go env GOFLAGS) -tags=duckdb_arrow" exec "$@"
