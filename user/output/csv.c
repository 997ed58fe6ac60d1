/* RFC 4180, with plain line feeds. Null is an empty cell. */
#include <string.h>

#include "base/text.h"
#include "output/output.h"

static void put_text(FILE *file, const char *text)
{
	char safe[1024];
	bool quoted = strpbrk(text_for_terminal(safe, sizeof(safe), text), ",\";");
	char first = safe[strspn(safe, " ")];

	if (quoted)
		fputc('"', file);
	/* A spreadsheet would run a client's id as a formula. */
	if (first && strchr("=+-@", first))
		fputc('\'', file);
	for (const char *at = safe; *at; at++) {
		if (*at == '"')
			fputc('"', file);
		fputc(*at, file);
	}
	if (quoted)
		fputc('"', file);
}

static void put_header_once(struct output *output)
{
	if (output->written++)
		return;
	for (enum field field = 0; field < FIELDS; field++)
		fprintf(output->file, "%s%c", fields[field].name, field + 1 < FIELDS ? ',' : '\n');
}

static void put_record(struct output *output, const struct record *record)
{
	put_header_once(output);
	for (enum field field = 0; field < FIELDS; field++) {
		enum field_kind kind = fields[field].kind;

		if (kind == KIND_NAMES)
			put_estimated(output->file, record, "", " ");
		else if (kind == KIND_TEXT && record->text[field])
			put_text(output->file, record->text[field]);
		else if (!record_is_null(record, field))
			put_number(output->file, kind, record->number[field]);
		fputc(field + 1 < FIELDS ? ',' : '\n', output->file);
	}
}

static void end(struct output *output, const struct totals *totals)
{
	(void)totals;
	put_header_once(output);
}

const struct format csv_format = { "csv", false, put_record, end };
