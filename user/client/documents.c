/* Decompresses, decodes and parses JSON files, with errors that name the line. */
#include "client/documents.h"

#include <errno.h>
#include <iconv.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_DEPTH 64

static int read_all(const char *path, const char *name, struct buffer *text)
{
	gzFile file = strcmp(path, "-") ? gzopen(path, "re") : gzdopen(dup(STDIN_FILENO), "r");
	int got = -1, status = Z_ERRNO;

	while (file && text->size <= MAX_DOCUMENT_BYTES &&
	       (got = gzread(file, buffer_reserve(text, MIB), MIB)) > 0)
		text->size += got;

	int error = errno ?: EIO;

	if (file) {
		gzerror(file, &status);
		gzclose(file);
	}
	if (status == Z_ERRNO)
		return log_error(-error, "cannot read %s: %s; give a file that you can read", name,
				 strerror(error));
	if (status != Z_OK)
		return log_error(-EINVAL, "%s is a damaged or cut gzip file; copy it again", name);
	return got ? log_error(-E2BIG, "%s holds over 1 GiB; give the file of a shorter run",
			       name) :
		     0;
}

static size_t count_lines(const char *at, const char *end)
{
	size_t count = 0;

	for (; at < end; at++)
		count += *at == '\n';
	return count;
}

/*
 * Converts the bytes to valid UTF-8. They must be UTF-8, or UTF-16 with a byte-order mark, as
 * PowerShell writes. An incomplete character at the end of the file is dropped.
 */
static int decode(const char *name, struct buffer *bytes)
{
	bool is_utf16 = bytes->size >= 2 && (!memcmp(bytes->data, "\xff\xfe", 2) ||
					     !memcmp(bytes->data, "\xfe\xff", 2));
	iconv_t converter = iconv_open("UTF-8", is_utf16 ? "UTF-16" : "UTF-8");

	if ((intptr_t)converter == -1)
		return log_error(
			-EINVAL,
			"%s is in UTF-16, which this host cannot convert; save it as UTF-8", name);

	struct buffer text = {};
	size_t room = bytes->size + bytes->size / 2 + 1;
	char *from = bytes->data, *to = buffer_reserve(&text, room);
	bool is_invalid =
		iconv(converter, &from, &bytes->size, &to, &room) == (size_t)-1 && errno == EILSEQ;

	iconv_close(converter);
	text.size = to - text.data;
	buffer_free(bytes);
	*bytes = text;

	/* JSON has no NUL byte, so a NUL means UTF-32, or UTF-16 without a byte-order mark. */
	const char *bad = memchr(text.data, '\0', text.size) ?: is_invalid ? to : NULL;

	if (bad)
		return log_error(-EILSEQ, "%s is not %s text at line %zu; save it as UTF-8", name,
				 is_utf16 ? "UTF-16" : "UTF-8", 1 + count_lines(text.data, bad));
	return 0;
}

/* Also skips byte-order marks, which can be anywhere in files that were concatenated. */
static const char *skip_blanks(const char *at)
{
	at += strspn(at, " \t\r\n");
	while (starts_with(at, BYTE_ORDER_MARK))
		at += strlen(BYTE_ORDER_MARK) + strspn(at + strlen(BYTE_ORDER_MARK), " \t\r\n");
	return at;
}

/* Calls the handler for the value or, if the value is a list, for each item. */
static int handle_value(document_handler *handler, void *context, struct json_object *value,
			size_t line)
{
	char place[80];

	snprintf(place, sizeof(place), "line %zu", line);

	int error = document_length(value) ? 0 : handler(context, value, place);

	for (size_t i = 0; i < document_length(value) && !error; i++) {
		snprintf(place, sizeof(place), "item %zu of the list at line %zu", i + 1, line);
		error = handler(context, document_item(value, i), place);
	}
	return error;
}

int documents_read(const char *path, const char *name, const char *kind, document_handler *handler,
		   void *context)
{
	struct json_tokener *parser = json_tokener_new_ex(MAX_DEPTH);
	struct buffer text = {};
	int error = read_all(path, name, &text) ?: decode(name, &text);
	size_t line = 1, count = 0;

	buffer_append_byte(&text, '\0');

	const char *end = text.data + text.size - 1, *counted = text.data;

	for (const char *at = skip_blanks(counted); !error && at < end; count++) {
		line += count_lines(counted, at);
		counted = at;
		json_tokener_reset(parser);

		struct json_object *value = json_tokener_parse_ex(parser, at, (int)(end + 1 - at));

		at += json_tokener_get_parse_end(parser);
		if (json_tokener_get_error(parser) == json_tokener_success)
			error = handle_value(handler, context, value, line);
		else if (count && at >= end)
			log_line("%s is cut short in line %zu; what comes before that is used",
				 name, line);
		else
			error = log_error(-EINVAL, "%s is not whole JSON at line %zu; give %s",
					  name, line + count_lines(counted, MIN(at, end)), kind);
		json_object_put(value);
		at = skip_blanks(MIN(at, end));
	}
	json_tokener_free(parser);
	buffer_free(&text);
	return error || count ? error : log_error(-EINVAL, "%s is empty; give %s", name, kind);
}

struct json_object *document_at(struct json_object *value, const char *path)
{
	for (char key[64]; value && *path; path += *path == '.') {
		size_t size = strcspn(path, ".");

		if (!json_object_object_get_ex(value, text_copy(key, sizeof(key), path, size),
					       &value))
			return NULL;
		path += size;
	}
	return value;
}

const char *document_text(struct json_object *value)
{
	return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

double document_number(struct json_object *value)
{
	bool is_number = json_object_is_type(value, json_type_int) ||
			 json_object_is_type(value, json_type_double);

	return is_number && isfinite(json_object_get_double(value)) ?
		       json_object_get_double(value) :
		       NAN;
}

size_t document_length(struct json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

struct json_object *document_item(struct json_object *array, size_t index)
{
	return index < document_length(array) ? json_object_array_get_idx(array, index) : NULL;
}
