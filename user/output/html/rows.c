/*
 * Chooses the page's records, and packs them as JSON that is deflated and then in base64.
 *
 * A row is the array [view, stretches, shape, value...]. The shape has a character for each column:
 * '-' for null, '=' for a value and '~' for an estimate. Null values are left out. Times are in
 * microseconds.
 */
#include "output/html/rows.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "analysis/waterfall.h"
#include "base/text.h"

#define MAX_TEXT_BYTES 320
#define BASE64_LINE_BYTES 3072

/* The kinds of request, which the page shows one at a time. records.js has the same order. */
enum view { VIEW_STREAMED, VIEW_NOT_STREAMED, VIEW_CLIENT, VIEW_PAIRS, VIEWS };

/* A min-heap: the fastest of the slow rows is first. */
struct slowest {
	size_t count;
	struct ranked {
		int64_t us;
		char *text;
	} rows[MAX_SLOW_ROWS];
};

struct html_rows {
	/* For each view, one heap for rows without a TTFT and one for rows with one. */
	struct slowest slowest[VIEWS][2];
	int64_t others; /* the rows in no heap, from which the sample is drawn */
	char *sample[MAX_SAMPLED_ROWS];
	unsigned short random[3];
};

struct html_rows *html_rows_new(void)
{
	return xzalloc(sizeof(struct html_rows));
}

static size_t sample_count(const struct html_rows *rows)
{
	return MIN(rows->others, MAX_SAMPLED_ROWS);
}

void html_rows_free(struct html_rows *rows)
{
	if (!rows)
		return;
	for (size_t group = 0; group < 2 * (size_t)VIEWS; group++) {
		struct slowest *slowest = &rows->slowest[group / 2][group % 2];

		for (size_t i = 0; i < slowest->count; i++)
			free(slowest->rows[i].text);
	}
	for (size_t i = 0; i < sample_count(rows); i++)
		free(rows->sample[i]);
	free(rows);
}

static enum view view_of(const struct output *output, const struct record *record)
{
	int64_t stream = record->number[F_STREAM];

	if (output->columns)
		return VIEW_PAIRS;
	if (record->side == SIDE_CLIENT)
		return VIEW_CLIENT;
	/* A request that ended before it asked for streaming or not is listed as streamed. */
	if (!known(stream) && !known(record->number[F_TTFT]))
		return VIEW_STREAMED;
	return stream == 1 ? VIEW_STREAMED : VIEW_NOT_STREAMED;
}

static bool has_value(const struct record *record, enum field field)
{
	return fields[field].kind != KIND_NAMES && !record_is_null(record, field);
}

static void put_value(struct json *json, const struct record *record, enum field field)
{
	const char *text = record->text[field];
	char cut[MAX_TEXT_BYTES];

	if (fields[field].kind == KIND_TEXT)
		json_text(json, NULL, text_copy(cut, sizeof(cut), text, strlen(text)));
	else
		json_count(json, NULL,
			   record->number[field] /
				   (fields[field].kind == KIND_TIME ? NS_PER_US : 1));
}

static void put_row(struct json *json, const struct output *output, const struct record *record)
{
	struct stretch stretches[MAX_STRETCHES];
	size_t count = waterfall_of(record, stretches);
	char shape[FIELDS + 1] = "";
	enum field field;

	json_begin_array(json, NULL);
	json_count(json, NULL, view_of(output, record));
	json_begin_array(json, NULL);
	for (size_t i = 0; i < count; i++) {
		json_count(json, NULL, stretches[i].field);
		json_count(json, NULL, stretches[i].length_us);
	}
	json_end(json);
	for (size_t i = 0; (field = column_at(output, i)) < FIELDS; i++)
		shape[i] = (char)(!has_value(record, field) ? '-' :
				  record->estimated[field]  ? '~' :
							      '=');
	json_text(json, NULL, shape);
	for (size_t i = 0; (field = column_at(output, i)) < FIELDS; i++)
		if (has_value(record, field))
			put_value(json, record, field);
	json_end(json);
}

/* Returns the row as JSON text, which the caller frees. */
static char *row_of(const struct output *output, const struct record *record)
{
	char *text = NULL;
	size_t size;
	FILE *file = open_memstream(&text, &size);

	if (file) {
		put_row(&(struct json){ file }, output, record);
		fclose(file);
	}
	return text;
}

/* Offers a row to the heap. Returns the text of the row that did not fit, or NULL. */
static char *keep_if_slow(struct slowest *slowest, struct ranked row)
{
	struct ranked *heap = slowest->rows;
	size_t at = 0;

	if (slowest->count < MAX_SLOW_ROWS) {
		for (at = slowest->count++; at && heap[(at - 1) / 2].us > row.us; at = (at - 1) / 2)
			heap[at] = heap[(at - 1) / 2];
		heap[at] = row;
		return NULL;
	}
	if (row.us <= heap[0].us)
		return row.text;

	char *left_out = heap[0].text;

	for (size_t child; (child = 2 * at + 1) < MAX_SLOW_ROWS; at = child) {
		child += child + 1 < MAX_SLOW_ROWS && heap[child + 1].us < heap[child].us;
		if (heap[child].us >= row.us)
			break;
		heap[at] = heap[child];
	}
	heap[at] = row;
	return left_out;
}

void html_rows_add(struct html_rows *rows, const struct output *output, const struct record *record)
{
	enum view view = view_of(output, record);
	int64_t timed_us = record->number[view == VIEW_PAIRS ? F_GAP : F_TTFT];
	struct ranked row = { MAX(timed_us, record_wait_us(record)), row_of(output, record) };
	char *other = row.text ? keep_if_slow(&rows->slowest[view][known(timed_us)], row) : NULL;

	if (!other)
		return;

	/* Reservoir sampling. The seed is fixed, so a replay draws the same sample. */
	int64_t slot = rows->others++;

	if (slot >= MAX_SAMPLED_ROWS)
		slot = (int64_t)(erand48(rows->random) * (double)rows->others);
	if (slot < MAX_SAMPLED_ROWS)
		replace_string(&rows->sample[slot], other);
	free(other);
}

struct packer {
	struct json *json;
	z_stream zlib;
	unsigned char bytes[BASE64_LINE_BYTES];
};

static void put_base64(struct json *json, const unsigned char *bytes, size_t size)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	char line[BASE64_LINE_BYTES / 3 * 4 + 1], *to = line;

	for (size_t at = 0; at < size; at += 3) {
		uint32_t bits = 0;

		for (size_t i = 0; i < 3; i++)
			bits = bits << 8 | (at + i < size ? bytes[at + i] : 0);
		for (size_t i = 0; i < 4; i++)
			*to++ = (char)(at + i <= size ? digits[bits >> (18 - 6 * i) & 63] : '=');
	}
	*to = '\0';
	json_text(json, NULL, line);
}

/* Compresses text, or finishes if text is NULL. Each full buffer becomes a string of the array. */
static void pack(struct packer *packer, const char *text)
{
	z_stream *zlib = &packer->zlib;
	int status = Z_OK;

	zlib->next_in = (unsigned char *)text;
	zlib->avail_in = text ? strlen(text) : 0;
	while (status == Z_OK && (zlib->avail_in || !text)) {
		status = deflate(zlib, text ? Z_NO_FLUSH : Z_FINISH);
		if (zlib->avail_out && status == Z_OK)
			continue;
		json_break(packer->json);
		put_base64(packer->json, packer->bytes, sizeof(packer->bytes) - zlib->avail_out);
		zlib->next_out = packer->bytes;
		zlib->avail_out = sizeof(packer->bytes);
	}
}

/* The sampled rows come first, which is how records.js knows to give them a weight. */
static void put_packed(struct json *json, const struct html_rows *rows)
{
	struct packer packer = { json, { .next_out = packer.bytes, BASE64_LINE_BYTES } };
	size_t count = 0;

	if (deflateInit(&packer.zlib, Z_DEFAULT_COMPRESSION) != Z_OK)
		return;
	pack(&packer, "[");
	for (size_t i = 0; i < sample_count(rows); i++) {
		pack(&packer, count++ ? "," : "");
		pack(&packer, rows->sample[i]);
	}
	for (size_t group = 0; group < 2 * (size_t)VIEWS; group++) {
		const struct slowest *slowest = &rows->slowest[group / 2][group % 2];

		for (size_t i = 0; i < slowest->count; i++) {
			pack(&packer, count++ ? "," : "");
			pack(&packer, slowest->rows[i].text);
		}
	}
	pack(&packer, "]");
	pack(&packer, NULL);
	deflateEnd(&packer.zlib);
}

void html_rows_put(struct json *json, const char *key, const struct html_rows *rows,
		   const struct output *output)
{
	json_begin_object(json, key);
	json_count(json, "others", rows ? rows->others : 0);
	json_count(json, "sampled", rows ? (int64_t)sample_count(rows) : 0);
	json_count(json, "slowest", MAX_SLOW_ROWS);
	json_begin_array(json, "fields");
	for (enum field field = 0; field < FIELDS; field++)
		json_text(json, NULL, fields[field].name);
	json_end(json);
	json_begin_array(json, "columns");
	for (size_t i = 0; column_at(output, i) < FIELDS; i++)
		json_count(json, NULL, column_at(output, i));
	json_end(json);
	json_begin_array(json, "split");
	for (size_t i = 0; i < SPLIT_ROWS; i++) {
		json_begin_array(json, NULL);
		json_count(json, NULL, split_rows[i].field);
		json_count(json, NULL, split_rows[i].component);
		json_end(json);
	}
	json_end(json);
	json_begin_array(json, "packed");
	if (rows)
		put_packed(json, rows);
	json_end(json);
	json_end(json);
}
