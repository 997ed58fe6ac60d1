#!/bin/sh
# Prints the man page: packaging/ttft.1.in, with each command's --help filled in.
#   man.sh BINARY
set -eu
ttft=$1
template=$(dirname "$0")/../packaging/ttft.1.in

# In the help, a title ends with a colon, an option is indented by two or six, an example by four,
# and the rest of an option's text by more.
as_roff() {
	sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/'/\\\\(aq/g" | awk '
	function text(line) { sub(/^ +/, "", line); if (line != "") print "\\&" line }
	sub(/^Usage: /, "") { print ".SS \"" $0 "\""; next }
	/^Examples:$/ { print ".PP\n.B " $0 "\n.EX"; in_examples = 1; next }
	in_examples { print "\\&" $0; next }
	after_blank && /^[^ ].*:$/ { print ".PP\n.B \"" $0 "\""; next }
	{ after_blank = $0 == "" }
	match($0, /^  (\\-., |    )\\-\\-[^ =]*(=\\\(aq.*\\\(aq|=[^ ]*)?/) {
		option = substr($0, 1, RLENGTH)
		sub(/^ +/, "", option)
		print ".TP\n\\fB" option "\\fR"
		$0 = substr($0, RLENGTH + 1)
	}
	{ text($0) }
	END { if (in_examples) print ".EE\n.nh" }'
}

version=$("$ttft" --version)
sed -e "s/@VERSION@/$version/" -e '/^@COMMANDS@$/,$d' "$template"
for command in $("$ttft" --help | awk '/^  [a-z]/ { print $1 }'); do
	"$ttft" "$command" --help | as_roff
done
sed '1,/^@COMMANDS@$/d' "$template"
