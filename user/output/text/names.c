/* Shortens C++ names. */
#include "output/text/names.h"

const char *shorten_name(char *to, const char *name, size_t columns)
{
	for (int deepest = 3; deepest >= 0; deepest--) {
		size_t size = 0;
		int depth = 0;

		for (const char *at = name; *at; at++) {
			depth -= *at == '>' && depth;
			if (depth <= deepest)
				to[size++] = *at;
			depth += *at == '<';
		}
		to[size] = '\0';
		if (size <= columns)
			break;
	}
	return to;
}
