#!/bin/sh
# Puts NVIDIA's CUPTI headers and libraries from PyPI into .tools/cupti/VERSION (a 50 MB download).
#   12.1  the oldest that the agent serves
#   13.1  the newest whose library answers without a driver, for the mock to call
#   13.5  the newest, for its headers
set -eu
cd "$(dirname "$0")/.."

folder=.tools/cupti
[ ! -e $folder/installed ] || exit 0
echo "Installing NVIDIA's CUPTI headers into $folder" >&2
scripts/setup.sh install venv
rm -rf $folder
/usr/bin/python3 -m venv $folder/venv

# unpack VERSION PACKAGE...
unpack() {
	to=$folder/$1
	shift
	$folder/venv/bin/pip install -q --no-deps --target "$to/all" "$@" nvidia-cuda-crt==13.1.115
	mkdir "$to/include"
	for headers in "$to"/all/nvidia/*/include; do cp -r "$headers/." "$to/include"; done
	cp "$to"/all/nvidia/*/lib/libcupti.so.* "$to/libcupti.so"
	rm -r "$to/all"
}

unpack 12.1 nvidia-cuda-cupti-cu12==12.1.105 nvidia-cuda-runtime-cu12==12.1.105
unpack 13.1 nvidia-cuda-cupti==13.1.115 nvidia-cuda-runtime==13.1.80
unpack 13.5 nvidia-cuda-cupti==13.5.76 nvidia-cuda-runtime==13.5.76
rm -r $folder/venv $folder/13.5/libcupti.so
touch $folder/installed
