#!/bin/sh
# Installs a real server into .engines/NAME, for the tests and the demo.
set -eu
cd "$(dirname "$0")/.."

case ${1:-} in
# Pinned, because the stand-in worker follows vLLM's internals. Raise it with each release.
vllm) packages="vllm==0.35.0" ;;
# It sets no upper bounds, and breaks on later releases of these two.
vllm-0.10.2) packages="vllm==0.10.2 transformers<4.57 openai<1.108" ;;
llama.cpp) packages="llama.cpp=9222=cpu*" ;;
*) echo "There is no engine '${1:-}'; give vllm, vllm-0.10.2 or llama.cpp." >&2 && exit 2 ;;
esac

folder=.engines/$1
[ "$(cat "$folder/installed" 2>/dev/null)" != "$packages" ] || exit 0
if [ "$1" = llama.cpp ]; then
	if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
		echo "llama.cpp comes from conda-forge; install micromamba, mamba or conda first." >&2
		exit 1
	fi
	echo "Installing $packages into $folder (about 1 GB)" >&2
	rm -rf "$folder"
	"$conda" create -q -y -p "$PWD/$folder" --override-channels -c conda-forge "$packages" >&2
	echo "$packages" >"$folder/installed"
	exit
fi

echo "Installing $packages into $folder (about 9 GB)" >&2
scripts/setup.sh install venv
/usr/bin/python3 -m venv --clear "$folder"
# uv is many times quicker than pip at this size.
"$folder/bin/pip" install -q uv
# shellcheck disable=SC2086 # a list of words
SSL_CERT_FILE=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt} \
	"$folder/bin/uv" pip install -q --compile-bytecode --python "$folder/bin/python" $packages
echo "$packages" >"$folder/installed"
