/* The results of --profile, as JSON. */
#include "analysis/profile/hot.h"
#include "output/json/objects.h"

static void put_ns(struct json *json, const char *key, int64_t ns)
{
	json_duration(json, key, ns / NS_PER_US);
}

static void put_component(struct json *json, const char *key, const struct profile_results *results,
			  size_t place)
{
	struct hot_list functions, threads;

	hot_functions(results, place, &functions);
	hot_threads(results, place, &threads);
	json_begin_object(json, key);
	put_ns(json, "cpu_ms", functions.total_ns);
	put_ns(json, "runnable_ms", threads.total_ns);
	json_begin_array(json, "functions");
	for (size_t i = 0; i < functions.count; i++) {
		const struct hot_spot *spot = &functions.spots[i];

		json_begin_object(json, NULL);
		json_text(json, "name", spot->frame->name->text);
		json_text(json, "under", spot->under);
		put_ns(json, "cpu_ms", spot->ns);
		json_end(json);
	}
	json_end(json);
	json_begin_array(json, "threads");
	for (size_t i = 0; i < threads.count; i++) {
		const struct frame *frame = threads.spots[i].frame;

		json_begin_object(json, NULL);
		json_text(json, "process", frame->caller->caller->name->text);
		json_text(json, "name", frame->caller->name->text);
		json_count(json, "tid", ((const struct tally *)frame->tally)->thread);
		put_ns(json, "runnable_ms", threads.spots[i].ns);
		json_end(json);
	}
	json_end(json);
	json_end(json);
}

void json_put_profile(struct json *json, const char *key, const struct profile *profile)
{
	char name[32];

	if (!profile) {
		json_null(json, key);
		return;
	}

	const struct profile_results *results = profile_results(profile);

	json_begin_object(json, key);
	json_count(json, "samples", results->samples);
	json_count(json, "samples_lost", results->lost);
	json_count(json, "late_requests", results->late_requests);
	json_begin_object(json, "components");
	for (size_t place = 0; place < PLACES; place++) {
		place_name(name, place);
		if (place < results->places)
			put_component(json, name, results, place);
		else
			json_null(json, name);
	}
	json_end(json);
	json_end(json);
}
