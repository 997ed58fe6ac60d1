#!/bin/sh
# Finds, or installs, the Debian and Ubuntu packages that a make target needs.
#   setup.sh check [GROUP...]     says which packages are missing, and how to get them
#   setup.sh install [GROUP...]   installs them
#   setup.sh bpftool              prints the path of a bpftool that runs; set BPFTOOL to choose one
# The build's packages are always included. A GROUP, such as test or lint, adds those of a make target.
set -eu
cd "$(dirname "$0")/.."

LLHTTP=build/llhttp
missing=

# need PACKAGE COMMAND...: the package is missing if the command fails.
need() {
	package=$1
	shift
	"$@" >/dev/null 2>&1 || missing="$missing $package"
}

has_header() {
	for folder in /usr/include /usr/include/*-linux-gnu /usr/local/include; do
		[ -e "$folder/$1" ] && return
	done
	return 1
}

has_module() { /usr/bin/python3 -c "import $1"; }

# Ubuntu's /usr/sbin/bpftool is a wrapper that fails without the tools of the running kernel.
# A build only generates skeletons, which the bpftool of any kernel can do.
find_bpftool() {
	for program in "${BPFTOOL:-bpftool}" /usr/sbin/bpftool /usr/lib/linux-tools/*/bpftool; do
		"$program" version >/dev/null 2>&1 && command -v "$program" && return
	done
	return 1
}

bpftool_package() {
	if grep -qs '^ID.*ubuntu' /etc/os-release; then echo linux-tools-generic; else echo bpftool; fi
}

# unpack PACKAGE FOLDER
unpack() {
	mkdir -p "$2"
	(cd "$2" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1" &&
		dpkg-deb -x "$1"_*.deb . && rm "$1"_*.deb)
}

# need_program PACKAGE PATH: installing it would start a service, now and at every boot.
need_program() {
	if [ -x "$2" ] || [ -x ".tools/$1$2" ]; then return; fi
	if ! command -v apt-get >/dev/null; then missing="$missing $1" && return; fi
	echo "Unpacking the package $1 into .tools/$1" >&2
	as_root apt-get -qq update
	unpack "$1" ".tools/$1"
}

need_group() {
	case $1 in
	build)
		need gcc command -v "${CC:-cc}"
		need clang command -v "${CLANG:-clang}"
		need "$(bpftool_package)" find_bpftool
		need libc6-dev has_header stdio.h
		need libbpf-dev has_header bpf/libbpf.h
		need zlib1g-dev has_header zlib.h
		need libmpack-dev has_header mpack.h
		need libyaml-dev has_header yaml.h
		need libjsmn-dev has_header jsmn.h
		need uthash-dev has_header uthash.h
		need libjson-c-dev has_header json-c/json.h
		need libnghttp2-dev has_header nghttp2/nghttp2.h
		need libseccomp-dev has_header seccomp.h
		need libsodium-dev has_header sodium.h
		need libcurl4-openssl-dev has_header curl/curl.h
		need libmicrohttpd-dev has_header microhttpd.h
		need libelf-dev has_header gelf.h
		need libdw-dev has_header elfutils/libdw.h
		need libiberty-dev has_header libiberty/demangle.h
		;;
	demo)
		need python3-zmq has_module zmq
		need python3-msgpack has_module msgpack
		;;
	unit)
		need libcmocka-dev has_header cmocka.h
		;;
	test)
		need_group demo
		need_group unit
		need python3-pytest has_module pytest
		need python3-pytest-xdist has_module xdist
		need python3-yaml has_module yaml
		need python3-pyte has_module pyte
		need libpython3-dev sh -c 'ls /usr/include/python3*/Python.h'
		need python3-mpi4py has_module mpi4py
		need openmpi-bin command -v mpirun
		need g++ command -v g++
		need curl command -v curl
		need iproute2 test -x /bin/ip -o -x /sbin/ip
		need groff-base command -v groff
		need zsh command -v zsh
		need bash-completion test -e /usr/share/bash-completion/bash_completion
		need openssl command -v openssl
		need vde2 command -v wirefilter
		need_program nginx /usr/sbin/nginx
		need_program prometheus /usr/bin/promtool
		;;
	bench)
		need tcpdump command -v tcpdump
		;;
	fuzz)
		runtime=$("${CLANG:-clang}" -print-file-name="libclang_rt.fuzzer-$(uname -m).a" 2>/dev/null || :)
		need libclang-rt-dev test -e "$runtime"
		;;
	coverage)
		need_group fuzz # the same package has clang's profiling runtime
		need llvm command -v llvm-cov
		;;
	package)
		need dpkg-dev command -v dpkg-shlibdeps
		;;
	arm64)
		need binutils-aarch64-linux-gnu command -v aarch64-linux-gnu-ld
		need debian-archive-keyring test -e /usr/share/keyrings/debian-archive-keyring.gpg
		;;
	full)
		need_group package
		need_group arm64
		need debootstrap test -x /usr/sbin/debootstrap
		need git command -v git
		need qemu-user command -v qemu-aarch64
		need qemu-system-arm command -v qemu-system-aarch64
		need qemu-system-x86 command -v qemu-system-x86_64
		need busybox-static dpkg -s busybox-static
		need cpio command -v cpio
		need chromium command -v chromium
		need runsc command -v runsc
		need systemd command -v systemd-analyze
		;;
	venv)
		need python3-venv has_module ensurepip
		need ca-certificates test -e /etc/ssl/certs/ca-certificates.crt
		;;
	lint)
		need_group venv
		need_group test
		need clang-format command -v clang-format
		need clang-tidy command -v clang-tidy
		need shellcheck command -v shellcheck
		;;
	esac
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

has_llhttp() { has_header llhttp.h || [ -e $LLHTTP/usr/share/llhttp/llhttp.c ]; }

apt_has() { apt-cache show "$1" 2>/dev/null | grep -q '^Version:'; }

# Installing node-llhttp would pull in Node.js, and all that ttft needs is its three C files.
unpack_llhttp() {
	echo "Unpacking llhttp's C sources from the package node-llhttp into $LLHTTP" >&2
	unpack node-llhttp $LLHTTP
}

check() {
	for group; do need_group "$group"; done
	if ! has_llhttp; then
		if apt_has libllhttp-dev; then
			missing="$missing libllhttp-dev"
		elif [ -z "$missing" ] && ! { apt_has node-llhttp && unpack_llhttp; }; then
			echo "Cannot get llhttp. Run 'sudo apt-get update', or install its headers." >&2
			exit 1
		fi
	fi
	[ -n "$missing" ] || return 0
	echo "Missing packages. Install them with: sudo apt-get install$missing" >&2
	exit 1
}

install() {
	for group; do need_group "$group"; done
	[ -z "$missing" ] && has_llhttp && return
	if ! command -v apt-get >/dev/null; then
		echo "Install this system's equivalents of these Debian packages:$missing llhttp" >&2
		exit 1
	fi
	echo "Some packages are missing. Updating apt's lists." >&2
	as_root apt-get -qq update
	if ! has_llhttp && apt_has libllhttp-dev; then missing="$missing libllhttp-dev"; fi
	if [ -n "$missing" ]; then
		echo "Installing:$missing" >&2
		# shellcheck disable=SC2086 # a list of words
		as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y \
			--no-install-recommends -o DPkg::Lock::Timeout=300 $missing >/dev/null
	fi
	has_llhttp || unpack_llhttp
}

need_group build
case ${1:-} in
check) shift && check "$@" ;;
bpftool) find_bpftool ;;
install) shift && install "$@" ;;
*) echo "usage: setup.sh check [GROUP...] | install [GROUP...] | bpftool" >&2 && exit 2 ;;
esac
