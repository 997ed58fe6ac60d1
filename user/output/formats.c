/* The list of formats that --format chooses from. */
#include "output/output.h"

#include <strings.h>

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
