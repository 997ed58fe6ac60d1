#!/bin/sh
# Prints the man page: packaging/ttft.1.in, around what the given ttft says to --help.
set -eu
ttft=$1
template=$(dirname "$0")/../packaging/ttft.1.in

# argp indents a group's heading by one, an option by two or six, and its text by more.
as_roff() {
	sed -e '/^Mandatory or optional/,$d' -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/'/\\\\(aq/g" | awk '
	function text(line) { sub(/^ +/, "", line); if (line != "") print "\\&" line }
	sub(/^Usage: /, "") { print ".SS \"" $0 "\""; next }
	/^ [^ ]/ { if (!in_heading) print ".PP"; in_heading = 1; text($0); next }
	{ in_heading = 0 }
	match($0, /^  (\\-., |    )\\-\\-[^ =]*(=\\\(aq.*\\\(aq|=[^ ]*)?/) {
		option = substr($0, 1, RLENGTH)
		sub(/^ +/, "", option)
		print ".TP\n\\fB" option "\\fR"
		$0 = substr($0, RLENGTH + 1)
	}
	{ text($0) }'
}

version=$("$ttft" --version)
sed -e "s/@VERSION@/$version/" -e '/^@COMMANDS@$/,$d' "$template"
for command in $("$ttft" --help | awk '/^  [a-z]/ { print $1 }'); do
	"$ttft" "$command" --help | as_roff
done
sed '1,/^@COMMANDS@$/d' "$template"
