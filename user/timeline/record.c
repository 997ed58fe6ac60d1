/* The names of a record's fields and values, and copying a record. */
#include "timeline/record.h"

#include <stdlib.h>
#include <string.h>

#define AS_FIELD_INFO(id, name, kind) { name, KIND_##kind },
const struct field_info fields[FIELDS] = { RECORD_FIELDS(AS_FIELD_INFO)
						   PAIR_FIELDS(AS_FIELD_INFO) };

const char *const outcome_names[OUTCOMES] = {
	"ok", "no_token", "error", "abandoned", "unfinished", "lost",
};

const char *const class_names[CLASSES] = { "streamed", "not_streamed", "client" };

enum field field_named(const char *name)
{
	enum field field = 0;

	while (field < FIELDS && strcmp(fields[field].name, name) != 0)
		field++;
	return field;
}

/* With snprintf(), this would take a twentieth of a report's time. */
void record_id_of(char id[RECORD_ID_BYTES], uint32_t run_id, int64_t exchange)
{
	char digits[20];
	size_t count = 0;

	for (int shift = 28; shift >= 0; shift -= 4)
		*id++ = "0123456789abcdef"[run_id >> shift & 15];
	*id++ = '-';
	if (exchange < 0)
		*id++ = 'e';
	for (uint64_t rest = exchange < 0 ? -(uint64_t)exchange : (uint64_t)exchange;
	     rest || !count; rest /= 10)
		digits[count++] = (char)('0' + rest % 10);
	while (count)
		*id++ = digits[--count];
	*id = '\0';
}

void record_clear(struct record *record)
{
	*record = (struct record){};
	for (enum field field = 0; field < FIELDS; field++)
		record->number[field] = UNKNOWN;
}

void record_keep(struct record *kept, const struct record *record)
{
	for (enum field field = 0; field < FIELDS; field++)
		free((char *)kept->text[field]);
	free((char *)kept->shared_id);
	*kept = record ? *record : (struct record){};
	kept->parent_id = NULL;
	kept->shared_id = xstrdup(kept->shared_id);
	kept->blame = kept->stream_blame = NULL;
	kept->context = NULL;
	kept->pace = NULL;
	kept->path = NULL;
	kept->joined = NULL;
	for (enum field field = 0; field < FIELDS; field++)
		kept->text[field] = xstrdup(kept->text[field]);
}

bool record_has_id(const struct record *record, const char *id)
{
	for (enum field field = F_ID; field <= F_TRACE_ID; field++)
		if (record->text[field] && !strcmp(record->text[field], id))
			return true;
	return false;
}

bool record_is_null(const struct record *record, enum field field)
{
	if (fields[field].kind == KIND_TEXT)
		return !record->text[field];
	return fields[field].kind != KIND_NAMES && !known(record->number[field]);
}
