/*
 * Chooses the page's records, and writes each as a row.
 *
 * A row is the array [view, stretches, shape, value...]. The shape has a character for each column:
 * '-' for null, '=' for a value and '~' for an estimate. Null values are left out. Times are in
 * microseconds.
 */
#include "output/html/rows.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/waterfall.h"
#include "base/text.h"
#include "output/html/packed.h"
#include "output/html/ranking.h"

#define MAX_TEXT_BYTES 320

/* The kinds of request, which the page shows one at a time. records.js has the same order. */
enum view { VIEW_STREAMED, VIEW_NOT_STREAMED, VIEW_CLIENT, VIEW_PAIRS, VIEWS };

struct html_rows {
	/* For each view, one ranking for rows without a TTFT and one for rows with one. */
	struct ranking slowest[VIEWS][2];
	int64_t others; /* the rows in no ranking, from which the sample is drawn */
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
	for (size_t group = 0; group < 2 * (size_t)VIEWS; group++) {
		struct ranking *slowest = &rows->slowest[group / 2][group % 2];

		for (size_t i = 0; i < slowest->count; i++)
			free(slowest->heap[i].item);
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

void html_row_put(struct json *json, const char *key, const struct output *output,
		  const struct record *record)
{
	struct stretch stretches[MAX_STRETCHES];
	size_t count = waterfall_of(record, stretches);
	char shape[FIELDS + 1] = "";
	enum field field;

	json_begin_array(json, key);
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
		html_row_put(&(struct json){ file }, NULL, output, record);
		fclose(file);
	}
	return text;
}

void html_rows_add(struct html_rows *rows, const struct output *output, const struct record *record)
{
	enum view view = view_of(output, record);
	int64_t timed_us = record->number[view == VIEW_PAIRS ? F_GAP : F_TTFT];
	struct ranked row = { MAX(timed_us, record_wait_us(record)), row_of(output, record) };
	char *other = row.item ? ranking_add(&rows->slowest[view][known(timed_us)], row) : NULL;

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

/* The sampled rows come first, which is how records.js knows to give them a weight. */
static void put_packed(struct json *json, const struct html_rows *rows)
{
	FILE *file = packed_open(json, "packed");
	size_t count = 0;

	if (!file)
		return;
	fputc('[', file);
	for (size_t i = 0; i < sample_count(rows); i++)
		fprintf(file, "%s%s", count++ ? "," : "", rows->sample[i]);
	for (size_t group = 0; group < 2 * (size_t)VIEWS; group++) {
		const struct ranking *slowest = &rows->slowest[group / 2][group % 2];

		for (size_t i = 0; i < slowest->count; i++)
			fprintf(file, "%s%s", count++ ? "," : "", (char *)slowest->heap[i].item);
	}
	fputc(']', file);
	fclose(file);
}

void html_rows_put(struct json *json, const char *key, const struct html_rows *rows,
		   const struct output *output)
{
	json_begin_object(json, key);
	json_count(json, "others", rows->others);
	json_count(json, "sampled", (int64_t)sample_count(rows));
	json_count(json, "slowest", MAX_RANKED);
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
	put_packed(json, rows);
	json_end(json);
}
