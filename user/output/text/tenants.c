/* The section on how long each tenant's requests held up those of other tenants. */
#include <inttypes.h>

#include "base/text.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

#define MOST_ROWS 10
#define NAME_BYTES 39

void table_tenants(const struct output *output, const struct tenants *tenants)
{
	size_t rows = 0;
	char name[NAME_BYTES];

	if (!tenants || !tenants->all)
		return;
	fprintf(output->file, "\n%s%-38s %8s %14s %17s %17s%s\n", style(output, BOLD), "Tenants",
		"requests", "prompt tokens", "delayed others ~", "was delayed ~",
		style(output, PLAIN));
	for (const struct tenant *tenant = tenants->all; tenant; tenant = tenant->hh.next)
		if (rows++ < MOST_ROWS)
			fprintf(output->file,
				"%-38s %8" PRId64 " %14" PRId64 " %15.1f s %15.1f s\n",
				tenant->name ? text_for_terminal(name, sizeof(name), tenant->name) :
				tenant->is_rest ? "(all further tenants)" :
						  "(none)",
				tenant->requests, tenant->prompt_tokens, tenant->caused_us / 1e6,
				tenant->suffered_us / 1e6);
	if (rows > MOST_ROWS)
		fprintf(output->file, "and %zu more, which --format json lists\n",
			rows - MOST_ROWS);
}
