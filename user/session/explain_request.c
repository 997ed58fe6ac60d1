/* Replays captures to choose one request and explain it. */
#include "session/explain_request.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/profile/hot.h"
#include "analysis/waterfall.h"
#include "base/file.h"
#include "base/log.h"
#include "output/explanation.h"
#include "session/replay.h"
#include "session/results.h"

struct input {
	struct chain capture;
	char copy[FILE_COPY_NAME_BYTES];
	struct replay replay;
};

/* A request, or its half on one server if prefill and decode ran on different servers. */
struct half {
	struct input *input;
	int64_t matches;
	struct record record;
	struct explanation explanation;
	struct profile *profile; /* of its own capture */
	struct explained_request explained;
};

struct explain {
	const struct options *options;
	const char *id;
	struct input *inputs, *reading;
	struct half chosen, partner;
	int64_t same_role_count; /* requests with the chosen one's role and shared id */
	struct advisor *advisor;
};

static bool has_id(const struct record *record, const char *id)
{
	for (enum field field = F_ID; field <= F_TRACE_ID; field++)
		if (record->text[field] && !strcmp(record->text[field], id))
			return true;
	return false;
}

static void keep(struct explain *explain, struct half *half, const struct record *record)
{
	half->input = explain->reading;
	record_keep(&half->record, record);
	explanation_build(&half->explanation, record);
}

/* Keeps the slowest match. A server's record is preferred, because a client's has no details. */
static bool choose_request(void *context, const struct record *record, const struct run *run)
{
	struct explain *explain = context;
	const struct record *best = &explain->chosen.record;

	if (!filter_passes(&explain->options->filter, record, run) ||
	    (explain->id && !has_id(record, explain->id)))
		return true;
	if (!explain->chosen.matches++ ||
	    (record->side != best->side ? record->side == SIDE_SERVER :
					  record_wait_us(record) > record_wait_us(best)))
		keep(explain, &explain->chosen, record);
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
	bool is_counted = filter_passes(&explain->options->filter, other, run);

	advisor_add(explain->advisor, other, run, is_counted);
	if (explain->reading == chosen->input)
		take_neighbour(chosen, other);
	if (explain->reading == partner->input)
		take_neighbour(partner, other);
	if (other->side == chosen->record.side &&
	    (!record_is_disaggregated(other) || other->role == chosen->record.role) && is_counted) {
		chosen->explained.others++;
		chosen->explained.slower += record_wait_us(other) > record_wait_us(&chosen->record);
	}
	return true;
}

static int read_all(struct explain *explain, record_handler *handler)
{
	int error = 0;

	for (size_t i = 0; i < explain->options->input_count && !error; i++) {
		struct input *input = explain->reading = &explain->inputs[i];

		replay_free(&input->replay);
		input->replay = (struct replay){};
		if (handler == take_other_request)
			input->replay.watcher =
				(struct watcher){ take_profile_event, .context = explain };
		if (!input->capture.path) {
			input->capture = explain->options->inputs[i];
			if (!(input->capture.path =
				      file_to_reread(input->capture.path, input->copy)))
				return -EIO;
		}
		error = replay_open(&input->replay, input->capture) ?:
				replay_run(&input->replay, handler, explain, NULL);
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
	half->explained.run = timeline_run(half->input->replay.timeline);
	log_warnings(half->explained.run, false, &results->warnings_logged);
	return &half->explained;
}

/* This is the advice that a report on the same captures gives. */
static void ask_advisor(struct explain *explain)
{
	size_t count = explain->options->input_count;
	const struct run **runs = xzalloc(count * sizeof(void *));

	for (size_t i = 0; i < count; i++)
		runs[i] = timeline_run(explain->inputs[i].replay.timeline);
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

static int run(struct explain *explain)
{
	const struct options *options = explain->options;
	struct results results;
	int error = read_all(explain, choose_request);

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
				   xzalloc(options->input_count * sizeof(struct input)),
				   .advisor = advisor_new(ADVISED_SERVERS) };
	int error = run(&explain);

	for (size_t i = 0; i < options->input_count; i++)
		replay_free(&explain.inputs[i].replay);
	free(explain.inputs);
	half_free(&explain.chosen);
	half_free(&explain.partner);
	advisor_free(explain.advisor);
	return error;
}
