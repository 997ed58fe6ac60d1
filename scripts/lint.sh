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

# from_conda NAME VERSION: installs that linter into .tools/NAME, and says whether it can be run.
# Without a conda client the linter is skipped, except in CI.
from_conda() {
	[ ! -x ".tools/$1/bin/$1" ] || return 0
	if conda=$(command -v micromamba || command -v mamba || command -v conda); then
		echo "Installing $1 into .tools/$1" >&2
		"$conda" create -q -y -p "$PWD/.tools/$1" --override-channels -c conda-forge "$1=$2" >&2 || exit
		return 0
	fi
	echo "$1 is not run: it comes from conda-forge, so install micromamba." >&2
	[ "${CI:-}" != true ] || exit 1
	return 1
}

if from_conda biome 2.4.10; then
	biome=$PWD/.tools/biome/bin/biome
	(cd user/output/html/page && "$biome" check --error-on-warnings)
fi
if from_conda actionlint 1.7.12; then
	.tools/actionlint/bin/actionlint .github/workflows/*.yml
fi

/usr/bin/python3 scripts/check_layout.py
clang-format --dry-run -Werror $(find bpf cupti user tests -name '*.[ch]' -o -name '*.cpp')
shellcheck .ci/run scripts/*.sh packaging/completion/ttft.bash
$TOOLS/bin/ruff check -q .
$TOOLS/bin/ruff format -q --diff scripts tests
$TOOLS/bin/mypy --no-error-summary scripts
# At its default of 225,000 for each function, the analyzer takes most of CI's time.
ANALYZER="-Xclang -analyzer-config -Xclang max-nodes=${ANALYZER_NODES:-30000}"
clang-tidy --quiet bpf/*.c -- $BPF_FLAGS
PYTHON_HEADERS=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
find cupti user tests -name '*.c' -print0 | xargs -0 -P "$(nproc)" -I {} \
	clang-tidy --quiet {} -- $USER_FLAGS -isystem "$PYTHON_HEADERS" -fno-caret-diagnostics $ANALYZER
echo "lint: clean"
