/* A profile's part of the summary, and of the JSON document. */
#include <inttypes.h>

#include "analysis/profile/hot.h"
#include "base/text.h"
#include "output/json/members.h"
#include "output/text/names.h"
#include "output/text/table.h"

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
		style(output, "\033[1m"), "Profile", "CPU ms ~", "runnable ms",
		style(output, "\033[0m"));
	for (size_t place = 0; place < results->places; place++)
		put_rows(file, results, place);
	fprintf(file,
		"~ From %" PRId64 " sample%s; %" PRId64
		" lost. Times add up over threads. Runnable is waiting for a CPU.\n",
		results->samples, plural(results->samples), results->lost);
	if (results->late_requests)
		fprintf(file,
			"%" PRId64 " request%s ended too late to claim all samples, which went to "
			"other.\n",
			results->late_requests, plural(results->late_requests));
}

static void time_member(FILE *file, const char *key, int64_t ns)
{
	number_member(file, ',', key, KIND_DURATION, ns / NS_PER_US);
}

static void put_component(FILE *file, const struct profile_results *results, size_t place)
{
	struct hot_list functions, threads;

	hot_functions(results, place, &functions);
	hot_threads(results, place, &threads);
	number_member(file, '{', "cpu_ms", KIND_DURATION, functions.total_ns / NS_PER_US);
	time_member(file, "runnable_ms", threads.total_ns);
	fputs(",\"functions\":[", file);
	for (size_t i = 0; i < functions.count; i++) {
		const struct hot_spot *spot = &functions.spots[i];

		fputs(i ? "," : "", file);
		text_member(file, '{', "name", spot->frame->name->text);
		text_member(file, ',', "under", spot->under);
		time_member(file, "cpu_ms", spot->ns);
		fputc('}', file);
	}
	fputs("],\"threads\":[", file);
	for (size_t i = 0; i < threads.count; i++) {
		const struct frame *frame = threads.spots[i].frame;

		fputs(i ? "," : "", file);
		text_member(file, '{', "process", frame->caller->caller->name->text);
		text_member(file, ',', "name", frame->caller->name->text);
		number_member(file, ',', "tid", KIND_COUNT,
			      ((const struct tally *)frame->tally)->thread);
		time_member(file, "runnable_ms", threads.spots[i].ns);
		fputc('}', file);
	}
	fputs("]}", file);
}

void json_put_profile(FILE *file, const struct profile *profile)
{
	char name[32];

	if (!profile) {
		fputs("null", file);
		return;
	}

	const struct profile_results *results = profile_results(profile);

	number_member(file, '{', "samples", KIND_COUNT, results->samples);
	number_member(file, ',', "samples_lost", KIND_COUNT, results->lost);
	number_member(file, ',', "late_requests", KIND_COUNT, results->late_requests);
	put_key(file, ',', "components");
	for (size_t place = 0; place < PLACES; place++) {
		put_key(file, place ? ',' : '{', place_name(name, place));
		if (place < results->places)
			put_component(file, results, place);
		else
			fputs("null", file);
	}
	fputs("}}", file);
}
