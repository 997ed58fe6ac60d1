/* Replays captures to choose one request and explain it. */
#include "session/explain_request.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/profile/hot.h"
#include "analysis/waterfall.h"
#include "base/log.h"
#include "output/explanation.h"
#include "session/replay.h"
#include "session/results.h"

/* A request, or its half on one server if prefill and decode ran on different servers. */
struct half {
	struct replay *input;
	int64_t matches, wait_us;
	struct record record;
	struct explanation explanation;
	struct hop_waterfall hops;
	struct profile *profile; /* of its own capture */
	struct explained_request explained;
};

struct explain {
	const struct options *options;
	const char *id;
	struct replay *inputs, *reading;
	struct half chosen, partner;
	int64_t same_role_count; /* requests with the chosen one's role and shared id */
	struct advisor *advisor;
};

/* The halves of a disaggregated request are each shown on their own server's axis. */
static const struct record *shown_record(const struct record *record)
{
	return record->joined && !record->path->prefill ? record->joined : record;
}

static void keep(struct explain *explain, struct half *half, const struct record *record)
{
	half->input = explain->reading;
	half->wait_us = record_wait_us(record->joined ?: record);
	record_keep(&half->record, shown_record(record));
	explanation_build(&half->explanation, shown_record(record));
	hop_waterfall_of(&half->hops, record, explain->reading->source);
}

/* The id of any hop leads to the record that counts the request. */
static bool is_candidate(const struct explain *explain, const struct record *record)
{
	const struct hop_path *path = record->path;

	if (!explain->id)
		return !record->is_counted_elsewhere;
	if (!record->is_counted_elsewhere)
		return record_has_id(record, explain->id) || (path && path->is_wanted);
	if (record->side == SIDE_CLIENT && record->forwarding.is_call)
		return !strcmp(record->text[F_ID], explain->id) &&
		       !(path && path_is_final_call(path));
	return path && path->is_aside && record_has_id(record, explain->id);
}

/* Keeps the slowest match. A server's record is preferred, because a client's has no details. */
static bool choose_request(void *context, const struct record *record, const struct run *run)
{
	struct explain *explain = context;
	struct half *best = &explain->chosen;
	const struct record *whole = record->joined ?: record;

	if (!filter_passes(&explain->options->filter, whole, run) || !is_candidate(explain, record))
		return true;
	if (!best->matches++ ||
	    (record->side != best->record.side ? record->side == SIDE_SERVER :
						 record_wait_us(whole) > best->wait_us))
		keep(explain, best, record);
	return true;
}

static bool find_partner(void *context, const struct record *other, const struct run *run)
{
	struct explain *explain = context;
	const struct record *record = &explain->chosen.record;

	(void)run;
	if (!record_is_disaggregated(other) || !other->shared_id ||
	    strcmp(other->shared_id, record->shared_id) != 0)
		return true;
	if (other->role == record->role)
		explain->same_role_count++;
	else if (!explain->partner.matches++)
		keep(explain, &explain->partner, other);
	return true;
}

static void take_profile_event(void *context, const struct event *event)
{
	struct explain *explain = context;

	if (explain->reading == explain->chosen.input)
		profile_take_event(&explain->chosen.profile, event);
	if (explain->reading == explain->partner.input)
		profile_take_event(&explain->partner.profile, event);
}

/* Takes each record of the half's own capture, which includes the half itself. */
static void take_neighbour(struct half *half, const struct record *other)
{
	explanation_take_other(&half->explanation, &half->record, other);
	if (!strcmp(other->text[F_ID], half->record.text[F_ID]))
		profile_want_stack(half->profile, other);
	profile_take_record(half->profile, other, false);
}

static bool take_other_request(void *context, const struct record *other, const struct run *run)
{
	struct explain *explain = context;
	struct half *chosen = &explain->chosen, *partner = &explain->partner;
	const struct record *whole = other->joined ?: other;
	bool is_counted = filter_passes(&explain->options->filter, whole, run);

	advisor_add(explain->advisor, other, run, is_counted);
	if (explain->reading == chosen->input)
		take_neighbour(chosen, other);
	if (explain->reading == partner->input)
		take_neighbour(partner, other);
	if (other->side == chosen->record.side && is_counted &&
	    (record_is_disaggregated(other) ?
		     other->role == chosen->record.role :
		     other->is_counted_elsewhere == chosen->record.is_counted_elsewhere)) {
		chosen->explained.others++;
		chosen->explained.slower +=
			record_wait_us(shown_record(other)) > record_wait_us(&chosen->record);
	}
	return true;
}

static int read_all(struct explain *explain, record_handler *handler)
{
	int error = 0;

	for (size_t i = 0; i < explain->options->input_count && !error; i++) {
		struct replay *input = explain->reading = &explain->inputs[i];

		if (handler == take_other_request)
			input->watcher = (struct watcher){ take_profile_event, .context = explain };
		error = (input->timeline ? replay_rewind(input) : 0) ?:
				replay_run(input, handler, explain, NULL);
	}
	return error;
}

/* Runs the second and third passes. The log is muted, since the first pass gave any warnings. */
static int read_again(struct explain *explain)
{
	const struct record *record = &explain->chosen.record;

	log_mute(true);

	int error =
		(record_is_disaggregated(record) && record->shared_id ? read_all(explain, find_partner) : 0) ?:
			read_all(explain, take_other_request);

	log_mute(false);
	return error ? log_error(
			       error,
			       "a capture could not be read again; copy it, and explain the copy") :
		       0;
}

static struct explained_request *complete_half(struct half *half, struct results *results)
{
	explanation_sort(&half->explanation);
	profile_finish(half->profile);
	if (half->profile && profile_stalls(half->profile)->size)
		half->explained.stall = (const struct stall *)profile_stalls(half->profile)->data;
	half->explained.record = &half->record;
	half->explained.explanation = &half->explanation;
	half->explained.run = timeline_run(half->input->timeline);
	half->explained.hops = &half->hops;
	log_warnings(half->explained.run, false, &results->warnings_logged);
	return &half->explained;
}

/* This is the advice that a report on the same captures gives. */
static void ask_advisor(struct explain *explain)
{
	size_t count = explain->options->input_count;
	const struct run **runs = xzalloc(count * sizeof(void *));

	for (size_t i = 0; i < count; i++)
		runs[i] = timeline_run(explain->inputs[i].timeline);
	advisor_fit(explain->advisor, runs, count);
	if (cause_is_modelled(explain->chosen.explanation.blame.cause))
		advisor_search(explain->advisor);
	explain->chosen.explained.advisor = explain->advisor;
	free(runs);
}

static int log_unknown_id(const struct explain *explain)
{
	const struct options *options = explain->options;
	char *captures = capture_names_for_shell(
		&(struct capture_names){ options->inputs, options->input_count });

	log_line("no request has the id '%s'; 'ttft report %s --format csv' lists their ids",
		 explain->id, captures);
	free(captures);
	return -ENOENT;
}

static int run(struct explain *explain, struct hops *hops)
{
	const struct options *options = explain->options;
	struct results results;

	hops_want(hops, explain->id);

	int error = replay_scout(explain->inputs, options->inputs, options->input_count, hops) ?:
			    read_all(explain, choose_request);

	if (error)
		return error;
	if (!explain->chosen.matches && explain->id)
		return log_unknown_id(explain);
	if (!explain->chosen.matches)
		return log_error(-ENODATA, "there is no request to explain; %s",
				 options->filter.count ? "loosen the filters" :
							 "trace while the server has traffic");
	if ((error = read_again(explain) ?: results_open(&results, options, false)))
		return error;

	struct explained_request *explained = complete_half(&explain->chosen, &results);

	ask_advisor(explain);
	if (explain->same_role_count == 1 && explain->partner.matches == 1)
		explained->partner = complete_half(&explain->partner, &results);
	if (explain->id && explain->chosen.matches > 1 + !!explained->partner)
		log_line("%" PRId64 " requests have that id, and this is the slowest",
			 explain->chosen.matches);
	(options->format == &json_format ? json_explanation : table_explanation)(&results.output,
										 explained);
	return results_close(&results, NULL, 0);
}

static void half_free(struct half *half)
{
	record_keep(&half->record, NULL);
	explanation_free(&half->explanation);
	profile_free(half->profile);
}

int explain_request(const struct options *options, const char *id)
{
	struct explain explain = { options, id,
				   xzalloc(options->input_count * sizeof(struct replay)),
				   .advisor = advisor_new(ADVISED_SERVERS) };
	struct hops *hops = hops_new(false);
	int error = run(&explain, hops);

	for (size_t i = 0; i < options->input_count; i++)
		replay_free(&explain.inputs[i]);
	hops_free(hops);
	free(explain.inputs);
	half_free(&explain.chosen);
	half_free(&explain.partner);
	advisor_free(explain.advisor);
	return error;
}
