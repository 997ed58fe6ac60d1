#!/bin/sh
# Starts a server, attaches ttft, sends load and prints the breakdown. 'make demo' runs it.
set -eu
cd "$(dirname "$0")/.."

engine=${1:-simulator}
case $engine in
simulator | vllm | llama.cpp) ;;
*) echo "There is no demo for '$engine'; leave ENGINE out, or give vllm or llama.cpp." >&2 && exit 2 ;;
esac

sudo=
if [ "$(id -u)" != 0 ] && command -v sudo >/dev/null; then
	echo "ttft loads BPF programs, so it runs under sudo." >&2
	sudo=sudo
fi

if ! refusal=$($sudo build/ttft run -- true 2>&1 >/dev/null); then
	printf '%s\n\n' "$refusal" "Tracing is not possible here. This is a capture of real vLLM:" >&2
	cp docs/example.ttft build/demo.ttft
	exec build/ttft report build/demo.ttft
fi

[ "$engine" = simulator ] || scripts/install-engine.sh "$engine"
rm -f build/demo.ttft
PYTHONPATH=tests "${PYTHON:-python3}" -m support.demo "$engine" $sudo build/ttft attach -w build/demo.ttft
printf '\n%s\n' "Next: build/ttft report build/demo.ttft --list --where 'queue_ms>100'" >&2
