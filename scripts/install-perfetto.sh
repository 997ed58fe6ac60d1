#!/bin/sh
# Puts Perfetto's protobuf classes from PyPI into .tools/perfetto, for the tests to read traces with.
set -eu
cd "$(dirname "$0")/.."

folder=.tools/perfetto
[ ! -e $folder/installed ] || exit 0
echo "Installing Perfetto's protobuf classes into $folder" >&2
scripts/setup.sh install venv
/usr/bin/python3 -m venv --clear $folder
$folder/bin/pip install -q perfetto==0.59.1
touch $folder/installed
