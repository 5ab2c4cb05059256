#!/usr/bin/env bash
# Fails if importing the library breaks a server that is on old releases, or
# moves its Go version or the version of any module that it already has.
set -euo pipefail
export LC_ALL=C # so that sort and join agree
root=$(cd "$(dirname "$0")/.." && pwd)
library=github.com/flightsession/flightsession
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cat >go.mod <<END
module example.com/outside

go 1.25.0

require (
	github.com/apache/arrow-go/v18 v18.7.0
	github.com/jackc/pgx/v5 v5.9.2
	github.com/valkey-io/valkey-go v1.0.77
	go.opentelemetry.io/otel v1.44.0
	go.opentelemetry.io/otel/sdk/log v0.20.0
	google.golang.org/grpc v1.83.2
	modernc.org/sqlite v1.53.0
)
END

# versions prints the go line, and each module that the program is built from.
versions() {
  {
    go list -m -f 'go {{.GoVersion}}'
    go list -deps -f '{{with .Module}}{{.Path}} {{.Version}}{{end}}' .
  } | sort -u
}

cp "$root/scripts/testdata/outside/server.go" .
go mod tidy
versions >before

cp "$root/scripts/testdata/outside/sessions.go" .
go mod edit -require "$library@v0.0.0" -replace "$library=$root"
go mod tidy
versions >after

if ! join before after | awk '$2 != $3 { print "outside: " $1 " moved from " $2 " to " $3; moved = 1 } END { exit moved }'; then
  exit 1
fi
go run . # Two majors of Arrow in one program would panic here.
echo "an outside server keeps its versions"
