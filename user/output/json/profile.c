/* The results of --profile, and the stack of a stall, as JSON. */
#include "analysis/profile/hot.h"
#include "output/json/objects.h"

static void put_ns(struct json *json, const char *key, int64_t ns)
{
	json_duration(json, key, ns / NS_PER_US);
}

static void put_source(struct json *json, const struct name *name)
{
	json_text(json, "file", name->file);
	json_count(json, "line", name->line);
}

static void put_functions(struct json *json, const char *key, const char *time_key,
			  const struct hot_list *functions)
{
	json_begin_array(json, key);
	for (size_t i = 0; i < functions->count; i++) {
		const struct hot_spot *spot = &functions->spots[i];

		json_begin_object(json, NULL);
		json_text(json, "name", spot->frame->name->text);
		json_text(json, "under", spot->under ? spot->under->text : NULL);
		put_ns(json, time_key, spot->ns);
		put_source(json, spot->under ?: spot->frame->name);
		json_end(json);
	}
	json_end(json);
}

static void put_component(struct json *json, const char *key, const struct profile_results *results,
			  size_t place)
{
	struct hot_list functions, threads, sleeps;

	hot_functions(results, place, &functions);
	hot_threads(results, place, &threads);
	hot_sleeps(results, place, &sleeps);
	json_begin_object(json, key);
	put_ns(json, "cpu_ms", functions.total_ns);
	put_ns(json, "runnable_ms", threads.total_ns);
	json_duration(json, "blocked_ms",
		      results->has_blocked ? sleeps.total_ns / NS_PER_US : UNKNOWN);
	put_functions(json, "functions", "cpu_ms", &functions);
	put_functions(json, "blocked", "blocked_ms", &sleeps);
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

static void put_stall_members(struct json *json, const struct stall *stall)
{
	const struct frame *thread = frame_thread(stall->frame);

	json_text(json, "field", fields[stall->part].name);
	put_ns(json, "from_ms", stall->from_ns - stall->start_ns);
	put_ns(json, "until_ms", stall->until_ns - stall->start_ns);
	json_count(json, "pid", stall->pid);
	json_count(json, "tid", stall->thread);
	json_text(json, "process", thread->caller->name->text);
	json_text(json, "thread", thread->name->text);
	put_ns(json, "cpu_ms", stall->ns[RUNNING]);
	put_ns(json, "runnable_ms", stall->ns[RUNNABLE]);
	put_ns(json, "blocked_ms", stall->ns[BLOCKED]);
}

void json_put_stall(struct json *json, const char *key, const struct stall *stall)
{
	if (!stall || !stall->frame) {
		json_null(json, key);
		return;
	}
	json_begin_object(json, key);
	put_stall_members(json, stall);
	json_begin_lines(json, "frames");
	FOR_EACH_CALL (frame, stall->frame) {
		json_begin_object(json, NULL);
		json_text(json, "function", frame->name->text);
		put_source(json, frame->name);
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
