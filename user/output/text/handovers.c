/* The section on requests that one server prefilled and another decoded. */
#include <inttypes.h>

#include "output/handovers.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

void table_handovers(const struct output *output, const struct summary *summary)
{
	int64_t pairs = handover_pair_count(&summary->handovers);
	char title[48];

	if (!pairs)
		return;
	snprintf(title, sizeof(title), "%" PRId64 " on two servers", pairs);
	fprintf(output->file, "\n%s%-19s p50 ms %9s %9s%s\n", style(output, BOLD), title, "p95",
		"p99", style(output, PLAIN));
	for (enum leg leg = 0; leg < LEGS; leg++) {
		struct distribution distribution = leg_distribution(&summary->handovers, leg);

		put_figures(output->file, leg_label(leg), &distribution);
		fputc('\n', output->file);
	}
	fputs("These stages leave out the proxy's time between the two servers.\n", output->file);
}
