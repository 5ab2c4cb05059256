#!/usr/bin/env bash
# Tests the library on a current gRPC. go.mod names an old one, and stays as it is.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp go.mod go.sum "$scratch"
grpc=google.golang.org/grpc@v1.86.0
go get -modfile "$scratch/go.mod" "$grpc"
echo "testing on $grpc"
go test -mod=mod -modfile "$scratch/go.mod" -short ./session ./middleware ./flightsql
