#!/bin/sh
# Runs every linter. 'make lint' passes the compiler's flags in USER_FLAGS and BPF_FLAGS.
# shellcheck disable=SC2046,SC2086 # lists of flags, and of paths that have no spaces
set -eu
cd "$(dirname "$0")/.."

TOOLS=.tools/lint
if [ ! -x $TOOLS/bin/mypy ]; then
	echo "Installing ruff and mypy into $TOOLS" >&2
	/usr/bin/python3 -m venv $TOOLS
	$TOOLS/bin/pip install -q mypy==2.5.0 ruff==0.17.8
fi

BIOME=$PWD/.tools/biome
if [ ! -x "$BIOME/bin/biome" ] && conda=$(command -v micromamba || command -v mamba || command -v conda); then
	echo "Installing Biome into .tools/biome" >&2
	"$conda" create -q -y -p "$BIOME" --override-channels -c conda-forge biome=2.4.10 >&2
fi
if [ -x "$BIOME/bin/biome" ]; then
	(cd user/output/html/page && "$BIOME/bin/biome" check --error-on-warnings)
else
	echo "The page's scripts are not linted: Biome comes from conda-forge, so install micromamba." >&2
	[ "${CI:-}" != true ] || exit 1
fi

clang-format --dry-run -Werror $(find bpf cupti user tests -name '*.[ch]' -o -name '*.cpp')
shellcheck .ci/run scripts/*.sh
$TOOLS/bin/ruff check -q .
$TOOLS/bin/ruff format -q --diff scripts tests
$TOOLS/bin/mypy --no-error-summary scripts
# At its default of 225,000 for each function, the analyzer takes most of CI's time.
ANALYZER="-Xclang -analyzer-config -Xclang max-nodes=${ANALYZER_NODES:-30000}"
clang-tidy --quiet bpf/*.c -- $BPF_FLAGS
find cupti user tests -name '*.c' -print0 | xargs -0 -P "$(nproc)" -I {} \
	clang-tidy --quiet {} -- $USER_FLAGS -fno-caret-diagnostics $ANALYZER
echo "lint: clean"
