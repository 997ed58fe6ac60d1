#!/bin/sh
# Installs what the tests check ttft's outputs with into .tools/checkers: the protobuf classes of
# OpenTelemetry and Perfetto, and Kubernetes' schemas.
set -eu
cd "$(dirname "$0")/.."

folder=.tools/checkers
packages="opentelemetry-proto==1.45.2 perfetto==0.59.1 kubernetes-validate==1.37.0"
[ "$(cat $folder/installed 2>/dev/null)" != "$packages" ] || exit 0

echo "Installing $packages into $folder" >&2
scripts/setup.sh install venv
/usr/bin/python3 -m venv --clear $folder
# shellcheck disable=SC2086 # a list of words
$folder/bin/pip install -q $packages
echo "$packages" >$folder/installed
