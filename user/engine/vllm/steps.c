/* Reads a step's message: its rank, stamp and statistics, and an output for each job. */
#include <stdlib.h>

#include "engine/vllm/messages.h"

/* An engine's stamp is this near to its message's arrival, unless the engine is on another host. */
#define NEAR_NS (10 * NS_PER_S)

enum statistic {
	RUNNING,
	WAITING,
	SKIPPED,
	PREEMPTED,
	KV_USAGE,
	KV_FETCHES,
	SPECULATION,
	ITERATIONS,
	ITERATION, /* the older form of ITERATIONS: one record, timed on the host */
	IDLE,
	STATISTICS
};

static const char *const statistic_names[STATISTICS] = {
	[RUNNING] = "num_running_reqs",		[WAITING] = "num_waiting_reqs",
	[SKIPPED] = "num_skipped_waiting_reqs", [PREEMPTED] = "num_preempted_reqs",
	[KV_USAGE] = "kv_cache_usage",		[KV_FETCHES] = "num_kv_fetch_reqs_by_stage",
	[SPECULATION] = "spec_decoding_stats",	[ITERATIONS] = "iteration_records",
	[ITERATION] = "iteration_details",	[IDLE] = "engine_idle",
};

struct step_message {
	int64_t rank, stamp_ns;
	struct msgpack outputs;
	struct msgpack statistics[STATISTICS];
};

/* Outputs are a list of lists. So are logprobs, but their inner lists are tensors. */
static bool are_outputs(struct msgpack list)
{
	struct msgpack first = msgpack_first(list);
	struct fields fields;

	if (list.type != MSGPACK_ARRAY || shape_is_tensor(first))
		return false;
	fields_read(&fields, first);
	for (size_t i = 0; i < fields.count; i++)
		if (fields.at[i].type == MSGPACK_STRING)
			return true;
	return false;
}

/* The position of the outputs, or of an empty list if there are none. -1 if it is unclear. */
static int find_outputs(const struct fields *fields)
{
	int found = -1, empty = -1;

	for (int i = (int)fields->count; i--;) {
		if (fields->at[i].type == MSGPACK_ARRAY && !fields->at[i].size)
			empty = i;
		if (!are_outputs(fields->at[i]))
			continue;
		if (found >= 0)
			return -1;
		found = i;
	}
	return found >= 0 ? found : empty;
}

/* The one value that all integers before that position have, or UNKNOWN. */
static int64_t only_count(const struct fields *fields, size_t before)
{
	int64_t only = UNKNOWN;

	for (size_t i = 0; i < before; i++) {
		int64_t count = shape_count(fields->at[i]);

		if (known(count) && known(only) && count != only)
			return UNKNOWN;
		only = MAX(only, count);
	}
	return only;
}

/* Releases mostly add fields at the end, so an integer ahead of the outputs outranks the others. */
static int64_t find_rank(const struct fields *fields, size_t outputs_at)
{
	int64_t rank = only_count(fields, outputs_at);

	return known(rank) ? rank : only_count(fields, fields->count);
}

/* The stamp is the only float, or the only one of several that is near the time of arrival. */
static int64_t find_stamp_ns(const struct fields *fields, int64_t arrived_ns)
{
	int64_t any_ns = UNKNOWN, near_ns = UNKNOWN;
	int count = 0, near_count = 0;

	for (size_t i = 0; i < fields->count; i++) {
		int64_t stamp_ns = shape_stamp_ns(fields->at[i]);

		if (!known(stamp_ns))
			continue;
		count++;
		any_ns = stamp_ns;
		if (llabs(stamp_ns - arrived_ns) < NEAR_NS) {
			near_count++;
			near_ns = stamp_ns;
		}
	}
	return count == 1 ? any_ns : near_count == 1 ? near_ns : UNKNOWN;
}

static bool open_step(struct step_message *step, struct msgpack message, int64_t arrived_ns)
{
	struct fields fields;

	*step = (struct step_message){};
	fields_read(&fields, message);

	int outputs_at = find_outputs(&fields);

	if (outputs_at < 0)
		return false;
	step->outputs = fields.at[outputs_at];
	step->rank = find_rank(&fields, outputs_at);
	step->stamp_ns = find_stamp_ns(&fields, arrived_ns);
	for (size_t i = 0; i < fields.count && !known(shape_count(step->statistics[RUNNING])); i++)
		msgpack_members(fields.at[i], statistic_names, step->statistics, STATISTICS);
	return known(step->rank) && known(step->stamp_ns);
}

static int64_t count_in(struct msgpack map, const char *name)
{
	return shape_count(msgpack_member(map, name));
}

static void send_counts(const struct origin *origin, const struct step_message *step)
{
	const struct msgpack *statistics = step->statistics;
	struct event event = { EVENT_STEP_COUNTS, .step_counts = { step->rank, step->stamp_ns } };
	int64_t *counts = event.step_counts.counts;
	bool has_any = false;

	counts[STEP_DEFERRED] = shape_count(statistics[SKIPPED]);
	counts[STEP_PREEMPTED] = shape_count(statistics[PREEMPTED]);
	counts[STEP_FETCH_WAITING] = count_in(statistics[KV_FETCHES], "waiting_to_start");
	counts[STEP_FETCHING] = count_in(statistics[KV_FETCHES], "in_progress");
	counts[STEP_FETCHED] = count_in(statistics[KV_FETCHES], "completed_waiting");
	counts[STEP_DRAFTED] = count_in(statistics[SPECULATION], "num_draft_tokens");
	counts[STEP_ACCEPTED] = count_in(statistics[SPECULATION], "num_accepted_tokens");
	for (size_t i = 0; i < STEP_COUNTS; i++)
		has_any |= known(counts[i]);
	if (has_any)
		origin_send(origin, event);
}

static void send_step(const struct origin *origin, const struct step_message *step)
{
	const struct msgpack *statistics = step->statistics;
	int64_t waiting = shape_count(statistics[WAITING]);
	struct event event = { EVENT_STEP };

	event.step.rank = step->rank;
	event.step.stamp_ns = step->stamp_ns;
	event.step.scheduled_ns = event.step.members = UNKNOWN;
	event.step.outputs = step->outputs.size;
	event.step.running = shape_count(statistics[RUNNING]);
	/* Releases that count skipped requests apart leave them out of the waiting ones. */
	event.step.waiting =
		known(waiting) ? waiting + MAX(shape_count(statistics[SKIPPED]), 0) : UNKNOWN;
	event.step.kv_usage_ppm = shape_scaled(statistics[KV_USAGE], 1, 1e6);
	/* Other messages answer a utility call, or say that the engine has gone idle or woken. */
	if (!step->outputs.size &&
	    (!known(event.step.running) || statistics[IDLE].type == MSGPACK_OTHER))
		return;
	origin_send(origin, event);
	send_counts(origin, step);
}

static void send_iteration(const struct origin *origin, const struct step_message *step,
			   struct msgpack record, int64_t gpu_ns)
{
	struct event event = {
		.kind = EVENT_ITERATION,
		.iteration = { .rank = step->rank,
			       .stamp_ns = step->stamp_ns,
			       .prompt_tokens = count_in(record, "num_ctx_tokens"),
			       .decode_tokens = count_in(record, "num_generation_tokens"),
			       .gpu_ns = gpu_ns,
			       .prompts = count_in(record, "num_ctx_requests"),
			       .decodes = count_in(record, "num_generation_requests") },
	};

	if (known(event.iteration.prompt_tokens) && known(event.iteration.decode_tokens) &&
	    !msgpack_is_true(msgpack_member(record, "is_dummy")))
		origin_send(origin, event);
}

static void send_iterations(const struct origin *origin, const struct step_message *step)
{
	struct msgpack list = step->statistics[ITERATIONS], record = msgpack_first(list);

	send_iteration(origin, step, step->statistics[ITERATION], UNKNOWN);
	for (uint32_t i = 0; list.type == MSGPACK_ARRAY && i < list.size; i++) {
		send_iteration(
			origin, step, record,
			shape_scaled(msgpack_member(record, "elapsed_ms"), MAX_STAMP_S, NS_PER_MS));
		record = msgpack_next(record);
	}
}

static void send_marks(const struct origin *origin, const char *id, struct msgpack events)
{
	struct msgpack event = msgpack_first(events);

	for (uint32_t i = 0; i < events.size; i++, event = msgpack_next(event)) {
		int64_t type = count_in(event, "type");

		/* vLLM's event types have the numbers of enum mark_type, up to this one. */
		if (type <= MARK_PREEMPTED)
			origin_mark(origin, id, type,
				    shape_stamp_ns(msgpack_member(event, "timestamp")));
	}
}

static void send_output(const struct origin *origin, const struct output_layout *layout,
			const struct step_message *step, const struct job_output_message *output)
{
	char text[MAX_ID_BYTES];
	const char *id = shape_id(output->id, text) ?: "";

	send_marks(origin, id, output->events);

	struct event event = output_event(id, step->stamp_ns, output->tokens);

	event.output.finish_reason = output->finish_reason;
	event.output.rank = step->rank;
	event.output.cached_tokens = output->cached_tokens;
	event.output.prompt_tokens = output->prompt_tokens;
	event.output.external_cached_tokens = output->external_cached_tokens;
	origin_send(origin, event);
	if (output->finish_reason && layout->finish_is_proven && origin->remembered)
		lru_map_remove(origin->remembered, id);
}

bool vllm_read_step(const struct origin *origin, struct output_layout *layout,
		    struct msgpack message)
{
	struct step_message step;
	struct buffer outputs = {};

	if (!open_step(&step, message, origin->time_ns))
		return false;

	struct msgpack next = msgpack_first(step.outputs);
	bool is_read = true;

	for (uint32_t i = 0; is_read && i < step.outputs.size; i++) {
		struct job_output_message output;
		struct fields fields;

		next = fields_read(&fields, next);
		is_read = vllm_read_output(layout, origin->remembered, &fields, &output);
		buffer_append(&outputs, &output, sizeof(output));
	}
	if (is_read) {
		send_step(origin, &step);
		send_iterations(origin, &step);
		FOR_EACH_ITEM (const struct job_output_message, output, &outputs)
			send_output(origin, layout, &step, output);
	}
	buffer_free(&outputs);
	return is_read;
}
