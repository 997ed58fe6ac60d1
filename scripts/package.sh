#!/bin/sh
# Packages a built ttft for other hosts. 'make deb' and 'make portable' run this script.
#   package.sh deb BINARY FILE
#   package.sh portable BINARY FILE
set -eu
cd "$(dirname "$0")/.."

kind=$1 binary=$2 file=$3
# The glibc of RHEL 9. Ubuntu 22.04 has 2.35.
OLDEST_GLIBC=2.34

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/$(basename "$file" .tar.gz)

# add_notices FOLDER PACKAGE...: copies the licences of the statically linked packages, and
# llhttp's if it was built from source.
add_notices() {
	folder=$1
	shift
	cp packaging/NOTICE "$folder"
	for package; do
		install -D -m 644 "/usr/share/doc/$package/copyright" "$folder/licences/$package"
		dpkg-query -W -f '    ${source:Package}=${source:Version}\n' "$package" >>"$folder/NOTICE"
	done
	if [ ! -e /usr/include/llhttp.h ]; then
		cp build/llhttp/usr/share/doc/node-llhttp/copyright "$folder/licences/node-llhttp"
		echo "    node-llhttp" >>"$folder/NOTICE"
	fi
	for licence in GPL-2 GPL-3 LGPL-2.1 LGPL-3; do
		cp "/usr/share/common-licenses/$licence" "$folder/licences"
	done
}

deb() {
	make --no-print-directory -s install BUILD="$(dirname "$binary")" DESTDIR="$root" PREFIX=/usr
	strip "$root/usr/bin/ttft"
	gzip -9n "$root/usr/share/man/man1/ttft.1"
	# Debian's zsh looks in site-functions only under /usr/local.
	mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
	add_notices "$root/usr/share/doc/ttft" libiberty-dev libjsmn-dev uthash-dev
	cat "$root/usr/share/doc/ttft/NOTICE" LICENSE >"$root/usr/share/doc/ttft/copyright"
	mkdir -p "$root/usr/lib/systemd/system" "$root/DEBIAN" "$work/debian"
	sed 's|/usr/local/bin/|/usr/bin/|' deploy/ttft.service >"$root/usr/lib/systemd/system/ttft.service"

	# dpkg-shlibdeps works only beside a debian/control, though an empty one will do.
	depends=$(cd "$work" && touch debian/control && dpkg-shlibdeps -O "$root/usr/bin/ttft")
	sed -e "s/@VERSION@/$("$binary" --version | cut -d ' ' -f 2)/" \
		-e "s/@ARCHITECTURE@/$(dpkg --print-architecture)/" \
		-e "s/@KIB@/$(du -sk "$root" | cut -f 1)/" \
		-e "s/@DEPENDS@/${depends#*=}/" packaging/control.in >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group --build "$root" "$file" >/dev/null
}

portable() {
	newest=$(objdump -p "$binary" | sed -n 's/.* GLIBC_\([0-9]\)/\1/p' | sort -V | tail -n 1)
	if dpkg --compare-versions "$newest" gt $OLDEST_GLIBC; then
		echo "Built here, ttft needs glibc $newest, and RHEL 9 has $OLDEST_GLIBC; build it on Debian 12." >&2
		exit 1
	fi
	install -D -s "$binary" "$root/ttft"
	scripts/man.sh "$binary" >"$root/ttft.1"
	cp -r LICENSE packaging/completion "$root"
	add_notices "$root" libbpf-dev libelf-dev zlib1g-dev libmpack-dev libyaml-dev libjson-c-dev libnghttp2-dev \
		libsodium-dev \
		libseccomp-dev libiberty-dev libjsmn-dev uthash-dev
	tar -czf "$file" --owner=0 --group=0 -C "$work" "$(basename "$root")"
}

case $kind in
deb) deb ;;
portable) portable ;;
esac
echo "$file"
