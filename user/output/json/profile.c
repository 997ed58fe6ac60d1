/* The results of --profile, as JSON. */
#include "analysis/profile/hot.h"
#include "output/json/members.h"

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
