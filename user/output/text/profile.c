/* The section for --profile: the hottest functions in each part of TTFT. */
#include <inttypes.h>

#include "analysis/profile/hot.h"
#include "base/text.h"
#include "output/calls.h"
#include "output/text/cells.h"
#include "output/text/names.h"
#include "output/text/sections.h"
#include "output/values.h"

#define TOP_FUNCTIONS 3
#define NAME_COLUMNS 58
/* Less than this is one or two samples. */
#define LEAST_BLOCKED_NS (50 * NS_PER_MS)

static double ms(int64_t ns)
{
	return (double)ns / NS_PER_MS;
}

static void put_function(FILE *file, const struct hot_spot *spot, int64_t total_ns)
{
	char name[CALL_TITLE_BYTES], under[CALL_TITLE_BYTES], title[2 * CALL_TITLE_BYTES + 8];
	char brief[sizeof(title)], safe[NAME_COLUMNS + 1];

	snprintf(title, sizeof(title), "%s%s%s", call_brief_title(name, spot->frame->name),
		 spot->under ? " under " : "",
		 spot->under ? call_brief_title(under, spot->under) : "");
	/* The angle brackets in a Python name, such as <lambda>, are not a template's. */
	fprintf(file, "  %3.0f%% %s", 100 * ms(spot->ns) / ms(total_ns),
		text_for_terminal(safe, sizeof(safe),
				  (spot->under ?: spot->frame->name)->file ?
					  title :
					  shorten_name(brief, title, NAME_COLUMNS)));
}

/* Ends a row that has `width` columns so far. */
static void put_functions(FILE *file, int width, const struct hot_list *functions)
{
	for (size_t i = 0; i < MIN(functions->count, TOP_FUNCTIONS); i++) {
		if (i)
			fprintf(file, "\n%*s", width, "");
		put_function(file, &functions->spots[i], functions->total_ns);
	}
	fputc('\n', file);
}

static const char *place_label(char to[32], size_t place)
{
	return place == PLACE_OTHER ? "other" : label_of(to, place_fields[place], false);
}

static void put_rows(FILE *file, const struct profile_results *results, size_t place)
{
	struct hot_list functions, threads;
	char label[32];

	hot_functions(results, place, &functions);
	hot_threads(results, place, &threads);
	if (functions.count || threads.total_ns >= NS_PER_MS)
		put_functions(file,
			      fprintf(file, "%-13s %9.0f %11.0f", place_label(label, place),
				      ms(functions.total_ns), ms(threads.total_ns)),
			      &functions);
}

static void put_blocked(const struct output *output, const struct profile_results *results)
{
	bool has_heading = false;
	struct hot_list sleeps;
	char label[32];

	for (size_t place = 0; place < PLACE_OTHER; place++) {
		hot_sleeps(results, place, &sleeps);
		if (sleeps.total_ns < LEAST_BLOCKED_NS)
			continue;
		if (!has_heading)
			fprintf(output->file,
				"%s%-13s %21s  where threads slept, but not for lack of work%s\n",
				style(output, BOLD), "", "blocked ms ~", style(output, PLAIN));
		has_heading = true;
		put_functions(output->file,
			      fprintf(output->file, "%-13s %21.0f", place_label(label, place),
				      ms(sleeps.total_ns)),
			      &sleeps);
	}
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
	put_blocked(output, results);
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
