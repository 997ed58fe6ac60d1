/* Turns the names of captures into words for a shell. */
#include "output/capture_names.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

#define NEEDS_NO_QUOTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+,-./:@_"
/* More files than this are given as a pattern, if one matches exactly those files. */
#define MOST_LISTED 4
/* Matches what a session adds to a capture's name, such as "-20260131T120000Z-000001". */
#define DATED_PATTERN "-*Z-*"

static void append(struct buffer *to, const char *text)
{
	buffer_append(to, text, strlen(text));
}

static bool needs_quotes(const char *text)
{
	return text[strspn(text, NEEDS_NO_QUOTES)];
}

static bool is_printable(const char *text)
{
	while (*text) {
		uint32_t character = utf8_next(&text);

		if (is_control(character) || character == REPLACEMENT_CHARACTER)
			return false;
	}
	return true;
}

/* A name that a terminal must not see is written as $'\033', which bash and zsh read. */
static void append_quoted(struct buffer *to, const char *text)
{
	if (!needs_quotes(text)) {
		append(to, text);
		return;
	}

	bool is_escaped = !is_printable(text);
	char octal[8];

	append(to, is_escaped ? "$'" : "'");
	for (; *text; text++) {
		if (is_escaped && !strchr(NEEDS_NO_QUOTES, *text)) {
			snprintf(octal, sizeof(octal), "\\%03o", (unsigned char)*text);
			append(to, octal);
		} else if (*text == '\'') {
			append(to, "'\\''");
		} else {
			buffer_append_byte(to, *text);
		}
	}
	append(to, "'");
}

/* A path that begins with a dash would be read as an option. */
void capture_names_append(struct buffer *to, const char *path)
{
	append(to, to->size ? " " : "");
	append(to, *path == '-' && path[1] ? "./" : "");
	append_quoted(to, path);
}

static bool is_stream(const char *path)
{
	struct stat status;

	return !strcmp(path, "-") || !strcmp(path, "/dev/stdin") || starts_with(path, "/dev/fd/") ||
	       starts_with(path, "/proc/self/") ||
	       (!stat(path, &status) && !S_ISREG(status.st_mode));
}

static bool has_stream(const struct capture_names *names)
{
	for (size_t i = 0; i < names->input_count; i++)
		if (is_stream(names->inputs[i].path))
			return true;
	return names->is_stream;
}

static bool matches_exactly(const char *pattern, const char *const *paths, size_t count)
{
	glob_t found = {};
	bool is_exact = !glob(pattern, GLOB_NOSORT, NULL, &found) && found.gl_pathc == count;

	for (size_t i = 0; is_exact && i < count; i++) {
		is_exact = false;
		for (size_t j = 0; j < count && !is_exact; j++)
			is_exact = !strcmp(found.gl_pathv[i], paths[j]);
	}
	globfree(&found);
	return is_exact;
}

/* Tries the start that the paths share, and a "*". Returns whether that names all and no more. */
static bool append_pattern(struct buffer *to, const char *const *paths, size_t count)
{
	char start[PATH_MAX], pattern[PATH_MAX + 1];

	text_copy(start, sizeof(start), paths[0], strlen(paths[0]));
	for (size_t i = 1; i < count; i++)
		while (!starts_with(paths[i], start))
			start[strlen(start) - 1] = '\0';
	snprintf(pattern, sizeof(pattern), "%s*", start);
	if (!*start || strpbrk(start, "*?[\\") || !matches_exactly(pattern, paths, count))
		return false;
	capture_names_append(to, start);
	append(to, "*");
	return true;
}

static void append_inputs(struct buffer *to, const struct capture_names *names)
{
	struct buffer files = {};

	for (size_t i = 0; i < names->input_count; i++) {
		const struct chain *input = &names->inputs[i];

		if (!is_stream(input->path))
			buffer_append(&files, &input->path, sizeof(input->path));
		if (input->later_count)
			buffer_append(&files, input->later, input->later_count * sizeof(char *));
	}

	const char *const *paths = (const char *const *)files.data;
	size_t count = ITEM_COUNT(char *, &files);

	if (count <= MOST_LISTED || !append_pattern(to, paths, count))
		FOR_EACH_ITEM (const char *, path, &files)
			capture_names_append(to, *path);
	buffer_free(&files);
}

static void append_dated_pattern(struct buffer *to, const char *written)
{
	char stem[PATH_MAX + 2];
	/* The added slash marks where the extension starts, since an extension has none. */
	char *mark = strrchr(file_add_to_name(stem, sizeof(stem), written, "/"), '/');

	if (!mark)
		return;
	*mark = '\0';
	capture_names_append(to, stem);
	append(to, DATED_PATTERN);
	append_quoted(to, mark + 1);
}

char *capture_names_for_shell(const struct capture_names *names)
{
	struct buffer words = {};

	append_inputs(&words, names);
	if (has_stream(names))
		capture_names_append(&words, "-");
	if (names->written && !names->is_stream && names->has_plain_name)
		capture_names_append(&words, names->written);
	if (names->written && !names->is_stream && names->has_dated_names)
		append_dated_pattern(&words, names->written);
	buffer_append_byte(&words, '\0');
	return words.data;
}

const char *capture_names_caveat(const struct capture_names *names)
{
	if (has_stream(names))
		return "The '-' is standard input: pipe the same capture to this command.";
	return names->drops_old_pieces ?
		       "The piece that held this request may have been deleted since." :
		       NULL;
}
