#!/bin/sh
# Installs Triton's client, grpcio and the HTTP/2 server Hypercorn into .tools/triton, for the tests.
set -eu
cd "$(dirname "$0")/.."

folder=.tools/triton
packages="tritonclient[grpc]==2.75.0 grpcio==1.86.1 hypercorn==0.18.0"
[ "$(cat $folder/installed 2>/dev/null)" != "$packages" ] || exit 0

echo "Installing $packages into $folder" >&2
scripts/setup.sh install venv
/usr/bin/python3 -m venv --clear $folder
set -f
# shellcheck disable=SC2086 # a list of words
$folder/bin/pip install -q $packages
echo "$packages" >$folder/installed
