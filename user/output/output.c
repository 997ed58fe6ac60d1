#include "output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include "engine/engine.h"

const struct format *format_named(const char *name)
{
	static const struct format *const formats[] = { &table_format, &json_format,
							&jsonl_format, &csv_format,
							&html_format,  &perfetto_format,
							&folded_format };

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		if (!strcasecmp(formats[i]->name, name))
			return formats[i];
	return NULL;
}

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

char *describe_server(char *to, size_t capacity, const struct run *run)
{
	const struct engine *engine = engine_named(run->engine);
	char port[40] = "port not known yet", text[256];
	const char *scheduling = run->scheduling == SCHEDULING_SYNC  ? ", sync scheduling" :
				 run->scheduling == SCHEDULING_ASYNC ? ", async scheduling" :
								       "";

	if (known(run->port))
		snprintf(port, sizeof(port), "port %" PRId64, run->port);
	snprintf(text, sizeof(text), "%s%s%.40s (pid %" PRId64 ", %s, %" PRId64 " process%s%s)",
		 engine		  ? engine->title :
		 known(run->port) ? "an HTTP server" :
				    "a process",
		 run->engine_version ? " " : "", run->engine_version ?: "", run->pid, port,
		 run->processes, run->processes == 1 ? "" : "es", scheduling);
	return text_for_terminal(to, capacity, text);
}
