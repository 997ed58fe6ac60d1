#!/bin/sh
# Runs the tests on an instrumented build, and reports their coverage. 'make coverage' runs it.
#   coverage.sh BUILD-FOLDER INTEGRATION-TEST-COMMAND...
set -eu
cd "$(dirname "$0")/.."

folder=$1
shift
rm -rf "$folder/counts" "$folder/html"
mkdir "$folder/counts"
# Some tests run ttft as another user, who must be able to write its counters too.
(umask 0 && "$folder/ttft" --version >/dev/null)

status=0
"$folder/units" || status=$?
TTFT_BINARY=$PWD/$folder/ttft "$@" || status=$?

llvm-profdata merge -o "$folder/all.profdata" "$folder"/counts/*.profraw
set -- "$folder/ttft" -object "$folder/units" -instr-profile "$folder/all.profdata"
llvm-cov show "$@" -format html -output-dir "$folder/html" user
llvm-cov export "$@" -format lcov -skip-functions user | awk -F: '
	$1 == "SF" { sub(".*/user/", "", $2); sub("/.*", "", $2); name = "user/" $2 }
	$1 == "LF" { lines[name] += $2; lines["total"] += $2 }
	$1 == "LH" { covered[name] += $2; covered["total"] += $2 }
	END {
		for (name in lines)
			printf "%-16s %5.1f%% of %5d lines\n", name, 100 * covered[name] / lines[name], lines[name]
	}' | sort | tee "$folder/summary.txt"
echo "Each line is in $folder/html/index.html. BPF programs and the GPU agent are not counted."
exit $status
