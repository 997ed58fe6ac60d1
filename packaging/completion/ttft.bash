# shellcheck shell=bash
# Completion for ttft in bash. ttft itself finds the candidates: see user/cli/options/complete.h.

_ttft() {
	local line=${COMP_LINE:0:COMP_POINT} words=() starts=() piece i

	# Bash splits words at '=' and ':' too, so join the pieces that have no space between them.
	for ((i = 0; i <= COMP_CWORD; i++)); do
		if [[ $i == 0 || $line == [[:space:]]* ]]; then
			words+=('')
			starts+=("$i")
		fi
		line=${line#"${line%%[![:space:]]*}"}
		piece=${line:0:${#COMP_WORDS[i]}}
		line=${line:${#piece}}
		words[-1]+=$piece
	done

	local program=${words[0]/#\~\//$HOME/} arguments=("${words[@]:1}") reply action number
	mapfile -t reply < <("$program" __complete "${arguments[@]//[\'\"\\]/}" 2>/dev/null)
	read -r action number <<<"${reply[0]-}"

	COMPREPLY=()
	case $action in
	words | parts)
		# Bash replaces only what follows an open quote, or else the last '='.
		local word=${words[-1]} kept=
		if [[ $word == *[\'\"]* ]]; then
			kept=${word%%[\'\"]*}
		elif [[ $COMP_WORDBREAKS == *=* ]]; then
			kept=${word%"${word##*=}"}
		fi
		word=${word//[\'\"\\]/}
		kept=${kept//\\/}
		for piece in "${reply[@]:1}"; do
			piece=${word:0:number}${piece%%$'\t'*}
			COMPREPLY+=("${piece:${#kept}}")
		done
		[[ $action == words ]] || compopt -o nospace
		;;
	files)
		compopt -o default
		;;
	command)
		# With the bash-completion package, the traced command gets its own completion.
		if declare -F _command_offset >/dev/null; then
			_command_offset "${starts[number + 1]}"
		elif ((number + 2 == ${#words[@]})) && [[ ${words[-1]} != */* ]]; then
			mapfile -t COMPREPLY < <(compgen -c -- "${words[-1]}")
		else
			compopt -o default
		fi
		;;
	esac
}

complete -F _ttft ttft
