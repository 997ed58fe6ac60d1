/* The section for --profile: the hottest functions in each part of TTFT. */
#include <inttypes.h>

#include "analysis/profile/hot.h"
#include "base/text.h"
#include "output/text/cells.h"
#include "output/text/names.h"
#include "output/text/sections.h"
#include "output/values.h"

#define TOP_FUNCTIONS 3
#define NAME_COLUMNS 58

static double ms(int64_t ns)
{
	return (double)ns / NS_PER_MS;
}

static void put_function(FILE *file, const struct hot_spot *spot, int64_t total_ns)
{
	char title[2 * FRAME_NAME_BYTES + 8], brief[sizeof(title)], safe[NAME_COLUMNS + 1];

	snprintf(title, sizeof(title), "%s%s%s", spot->frame->name->text,
		 spot->under ? " under " : "", spot->under ?: "");
	fprintf(file, "  %3.0f%% %s", 100 * ms(spot->ns) / ms(total_ns),
		text_for_terminal(safe, sizeof(safe), shorten_name(brief, title, NAME_COLUMNS)));
}

static void put_rows(FILE *file, const struct profile_results *results, size_t place)
{
	struct hot_list functions, threads;
	char label[32];

	hot_functions(results, place, &functions);
	hot_threads(results, place, &threads);
	if (!functions.count && threads.total_ns < NS_PER_MS)
		return;

	int width = fprintf(file, "%-13s %9.0f %11.0f",
			    place == PLACE_OTHER ? "other" :
						   label_of(label, place_fields[place], false),
			    ms(functions.total_ns), ms(threads.total_ns));

	for (size_t i = 0; i < MIN(functions.count, TOP_FUNCTIONS); i++) {
		if (i)
			fprintf(file, "\n%*s", width, "");
		put_function(file, &functions.spots[i], functions.total_ns);
	}
	fputc('\n', file);
}

void table_profile(const struct output *output, const struct profile *profile)
{
	if (!profile)
		return;

	const struct profile_results *results = profile_results(profile);
	FILE *file = output->file;

	fprintf(file, "\n%s%-13s %9s %11s  top functions, by their own CPU time%s\n",
		style(output, BOLD), "Profile", "CPU ms ~", "runnable ms", style(output, PLAIN));
	for (size_t place = 0; place < results->places; place++)
		put_rows(file, results, place);
	fprintf(file,
		"~ From %" PRId64 " sample%s; %" PRId64
		" lost. Times are summed over threads. Runnable: waiting for a CPU.\n",
		results->samples, plural(results->samples), results->lost);
	if (results->late_requests)
		fprintf(file,
			"%" PRId64 " request%s ended so late that some samples were counted under "
			"other.\n",
			results->late_requests, plural(results->late_requests));
}
