/* Spells a record's values the same way in every format. */
#include "output/values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

void put_number(FILE *file, enum field_kind kind, int64_t number)
{
	char time[TIME_TEXT_BYTES];

	if (kind == KIND_DURATION)
		fprintf(file, "%s%lld.%03lld", number < 0 ? "-" : "", llabs(number / 1000),
			llabs(number % 1000));
	else if (kind == KIND_FLAG)
		fputs(number ? "true" : "false", file);
	else if (kind == KIND_TIME)
		fputs(format_time(time, number), file);
	else
		fprintf(file, "%" PRId64, number);
}

void put_estimated(FILE *file, const struct record *record, const char *quote,
		   const char *separator)
{
	const char *before = "";

	for (enum field field = 0; field < FIELDS; field++) {
		if (record->estimated[field]) {
			fprintf(file, "%s%s%s%s", before, quote, fields[field].name, quote);
			before = separator;
		}
	}
}

const char *label_of(char to[32], enum field field, bool indent)
{
	const char *name = fields[field].name;

	if (indent && starts_with(name, "prefill_"))
		name += strlen("prefill_");
	if (indent && starts_with(name, "proxy_"))
		name += strlen("proxy_");
	snprintf(to, 32, "%s%.*s", indent ? "  " : "", (int)(strlen(name) - strlen("_ms")), name);
	for (char *at = to; (at = strchr(at, '_'));)
		*at = ' ';
	return to;
}
