#!/bin/sh
# Installs a real server, a load generator or a CPython into .engines/NAME, for the tests and the demo.
# A NAME that ends in -newest is not pinned: it is installed afresh whenever there is a later release.
set -eu
cd "$(dirname "$0")/.."

# SGLang goes in without its dependencies, most of which are GPU kernels. It starts with these.
for_sglang="torchvision aiohttp compressed-tensors dill einops fastapi gguf jsonschema
msgspec partial-json-parser pillow prometheus-client psutil pybase64 python-multipart pyzmq requests
openai-harmony==0.0.4 sentencepiece setproctitle soundfile uvicorn uvloop"
# The pinned releases take this torch, so that they share one download.
torch="torch==2.14.0"
# The gRPC service that routers call is not in either engine's own package.
grpc="smg-grpc-servicer==0.14.1 smg-grpc-proto==0.4.28"
alone="" more="" size=9

find_conda() {
	command -v micromamba || command -v mamba || command -v conda || {
		echo "llama.cpp and CPython come from conda-forge; install micromamba, mamba or conda first." >&2
		return 1
	}
}

# Left to choose, an installer would fall back to an older release where the newest does not fit.
newest_on_pypi() {
	if [ ! -x .tools/pip/bin/pip ]; then
		scripts/setup.sh install venv >&2 && /usr/bin/python3 -m venv .tools/pip || return
	fi
	.tools/pip/bin/pip index versions --ignore-requires-python "$1" |
		sed -n "s/^$1 (\(.*\))$/$1==\1/p" | grep .
}

newest_llama() {
	conda=$(find_conda) || return
	"$conda" create --dry-run --json -p "$PWD/.engines/dry-run" --override-channels -c conda-forge \
		"llama.cpp=*=cpu*" | /usr/bin/python3 -c '
import json, sys
plan = json.load(sys.stdin).get("actions") or sys.exit("conda-forge gave no llama.cpp.")
print(*("llama.cpp=%s=cpu*" % p["version"] for p in plan["LINK"] if p["name"] == "llama.cpp"))'
}

case ${1:-} in
# Pinned, because the mock worker follows vLLM's internals. Raise it with each release.
vllm) packages="vllm==0.36.0" more=$grpc ;;
vllm-0.31.0) packages="vllm==0.31.0" ;;
vllm-0.19.1) packages="vllm==0.19.1" ;;
# It sets no upper bounds, and breaks on later releases of these two.
vllm-0.10.2) packages="vllm==0.10.2 transformers<4.57 openai<1.108" ;;
sglang)
	alone="sglang==1.0.1" size=6
	packages="$torch $for_sglang transformers==5.19.0 openai==2.8.0 xgrammar==0.2.9"
	packages="$packages apache-tvm-ffi==0.1.11 blake3 meteorjson<4 xxhash"
	;;
# SGLang 1.0 no longer serves that gRPC service.
sglang-0.5.23)
	alone="sglang==0.5.23" size=6
	packages="$torch $for_sglang $grpc transformers==5.19.0 openai==2.8.0 xgrammar==0.2.7"
	packages="$packages apache-tvm-ffi==0.1.11 blake3 ipython orjson xxhash"
	;;
sglang-0.5.10)
	alone="sglang==0.5.10" size=6
	packages="$torch $for_sglang transformers==5.3.0 openai==2.6.1 xgrammar==0.1.32 ipython orjson"
	;;
llama.cpp) packages="llama.cpp=9222=cpu*" ;;
vllm-newest) packages=$(newest_on_pypi vllm) ;;
sglang-newest)
	alone=$(newest_on_pypi sglang)
	packages="torch $for_sglang transformers openai xgrammar apache-tvm-ffi blake3 meteorjson xxhash"
	size=6
	;;
llama.cpp-newest) packages=$(newest_llama) ;;
python-3.9 | python-3.1[0-2]) packages="python=${1#python-}.*=*_cpython" ;;
python-3.1[34]) packages="python=${1#python-}.*=*_cp3${1#python-3.}" ;;
python-3.14t) packages="python=3.14.*=*_cp314t" ;;
aiperf) packages="aiperf==0.13.0" size=1 ;;
guidellm) packages="guidellm==0.8.1 $torch" size=6 ;;
*)
	echo "There is no engine '${1:-}'; give vllm, vllm-0.31.0, vllm-0.19.1, vllm-0.10.2," \
		"sglang, sglang-0.5.23, sglang-0.5.10, llama.cpp, vllm-newest, sglang-newest," \
		"llama.cpp-newest, aiperf, guidellm, python-3.9 to python-3.14, or python-3.14t." >&2
	exit 2
	;;
esac

folder=.engines/$1
add() {
	SSL_CERT_FILE=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt} \
		"$folder/bin/uv" pip install -q --compile-bytecode --python "$folder/bin/python" "$@"
}
# These small packages can be added or changed without installing the engine afresh.
add_more() {
	[ "$(cat "$folder/installed-more" 2>/dev/null)" != "$more" ] || return 0
	# shellcheck disable=SC2086 # a list of words
	add $more
	echo "$more" >"$folder/installed-more"
}

if [ "$(cat "$folder/installed" 2>/dev/null)" = "$packages${alone:+ $alone}" ]; then
	add_more
	exit
fi
if [ "${1%-newest}" = llama.cpp ] || [ "${1%%-*}" = python ]; then
	conda=$(find_conda)
	echo "Installing $packages into $folder (up to 1 GB)" >&2
	rm -rf "$folder"
	"$conda" create -q -y -p "$PWD/$folder" --override-channels -c conda-forge "$packages" >&2
	echo "$packages" >"$folder/installed"
	exit
fi

echo "Installing ${alone:-$packages} into $folder (about $size GB)" >&2
scripts/setup.sh install venv
/usr/bin/python3 -m venv --clear "$folder"
# uv is many times quicker than pip at this size.
"$folder/bin/pip" install -q uv
[ -z "$alone" ] || add --no-deps "$alone"
if [ "$1" = sglang-newest ]; then
	# Each package is of the release that this SGLang asks for.
	sed -n '/extra ==/d; s/^Requires-Dist: //p' "$folder"/lib/*/site-packages/sglang-*.dist-info/METADATA \
		>"$folder/constraints.txt"
	export UV_CONSTRAINT="$folder/constraints.txt"
fi
# shellcheck disable=SC2086 # a list of words
add $packages
echo "$packages${alone:+ $alone}" >"$folder/installed"
add_more
