#!/bin/sh
# Unpacks packages of any Debian suite and architecture, without their dependencies.
#   unpack-debian.sh SUITE ARCHITECTURE FOLDER PACKAGE...
# A package may be an apt pattern. apt gets a state of its own, so the host's is left as it is.
set -eu

suite=$1 architecture=$2 folder=$(realpath -m "$3")
shift 3
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
cd "$state"

mkdir -p lists/partial
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages]" \
	"${DEBIAN_MIRROR:-http://deb.debian.org/debian} $suite main" >sources.list

# privately PROGRAM ARGUMENT...
privately() {
	"$@" -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
		-o Dir::State="$state" -o Dir::State::Status=/dev/null -o Dir::Cache="$state" \
		-o APT::Architecture="$architecture" -o APT::Architectures="$architecture" \
		-o APT::Sandbox::User="$(id -un)"
}

privately apt-get update --error-on=any
names=
for package; do
	case $package in
	\?*) package=$(privately apt-cache show "$package" | sed -n 's/^Package: //p') ;;
	esac
	names="$names $package"
done
# shellcheck disable=SC2086 # a list of words
privately apt-get download $names
mkdir -p "$folder"
for package in *.deb; do dpkg-deb -x "$package" "$folder"; done
