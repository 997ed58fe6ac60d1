#!/bin/sh
# Puts Debian 12's arm64 headers and libraries into .tools/arm64, for 'make arm64'.
set -eu
cd "$(dirname "$0")/.."

folder=.tools/arm64
packages="libc6 libc6-dev linux-libc-dev libgcc-12-dev libgcc-s1 libbpf-dev zlib1g-dev libmpack-dev libyaml-dev
libjsmn-dev uthash-dev libjson-c-dev libnghttp2-dev libcurl4-openssl-dev libmicrohttpd-dev libelf-dev
libdw-dev libseccomp-dev libsodium-dev libiberty-dev node-llhttp libcmocka-dev libcmocka0"
[ "$(cat $folder/installed 2>/dev/null)" != "$packages" ] || exit 0

echo "Unpacking Debian's arm64 libraries into $folder" >&2
rm -rf $folder
# shellcheck disable=SC2086 # a list of words
scripts/unpack-debian.sh bookworm arm64 $folder $packages
# An absolute link would lead out to the host's files.
find $folder -lname '/*' | while read -r link; do
	ln -sfnr "$folder$(readlink "$link")" "$link"
done
echo "$packages" >$folder/installed
