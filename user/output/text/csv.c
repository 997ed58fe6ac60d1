/* The csv format: RFC 4180, but with plain line feeds. Null is an empty cell. */
#include <string.h>

#include "base/text.h"
#include "output/group_columns.h"
#include "output/output.h"
#include "output/values.h"

static void put_text(FILE *file, const char *text)
{
	char safe[1024];
	bool quoted = strpbrk(text_for_terminal(safe, sizeof(safe), text), ",\";");
	char first = safe[strspn(safe, " ")];

	if (quoted)
		fputc('"', file);
	/* Clients choose some of these texts, and a spreadsheet would run this one as a formula. */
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

static char end_of(const struct output *output, size_t column)
{
	return column_at(output, column + 1) < FIELDS ? ',' : '\n';
}

static void put_header_once(struct output *output)
{
	if (output->written++)
		return;
	for (size_t i = 0; column_at(output, i) < FIELDS; i++)
		fprintf(output->file, "%s%c", fields[column_at(output, i)].name, end_of(output, i));
}

static void put_record(struct output *output, const struct record *record)
{
	put_header_once(output);
	for (size_t i = 0; column_at(output, i) < FIELDS; i++) {
		enum field field = column_at(output, i);
		enum field_kind kind = fields[field].kind;

		if (kind == KIND_NAMES)
			put_estimated(output->file, record, "", " ");
		else if (kind == KIND_TEXT && record->text[field])
			put_text(output->file, record->text[field]);
		else if (!record_is_null(record, field))
			put_number(output->file, kind, record->number[field]);
		fputc(end_of(output, i), output->file);
	}
}

static void put_groups(FILE *file, const struct groups *groups)
{
	struct group_columns columns;

	group_columns_fill(&columns, groups, &(struct record_group){});
	for (size_t i = 0; i < columns.count; i++)
		fprintf(file, "%s%c", columns.all[i].name, i + 1 < columns.count ? ',' : '\n');
	for (const struct record_group *group = groups->all; group; group = group->hh.next) {
		group_columns_fill(&columns, groups, group);
		for (size_t i = 0; i < columns.count; i++) {
			const struct group_column *column = &columns.all[i];

			if (column->text)
				put_text(file, column->text);
			else if (known(column->number))
				put_number(file, column->kind, column->number);
			fputc(i + 1 < columns.count ? ',' : '\n', file);
		}
	}
}

static void end(struct output *output, const struct totals *totals)
{
	if (totals && totals->groups)
		put_groups(output->file, totals->groups);
	else
		put_header_once(output);
}

const struct format csv_format = { "csv", false, put_record, end };
