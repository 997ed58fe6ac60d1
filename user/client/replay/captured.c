/* Decides which records are replayed, and puts those of several captures on one clock. */
#include "client/replay/captured.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "client/replay/parents.h"

/* Why a record is left out. */
enum omission {
	OMIT_NONE,
	OMIT_CLIENT,
	OMIT_SECOND_RECORD,
	OMIT_FAILED,
	OMIT_ABANDONED,
	OMIT_UNFINISHED,
	OMIT_UNKNOWN,
	OMISSIONS
};

static const char *const omission_texts[OMISSIONS] = {
	[OMIT_CLIENT] = "from the client's side",
	[OMIT_SECOND_RECORD] = "that another record also covers",
	[OMIT_FAILED] = "that failed before a token",
	[OMIT_ABANDONED] = "abandoned before a token",
	[OMIT_UNFINISHED] = "still waiting for a token at the end",
	[OMIT_UNKNOWN] = "of unknown length or time",
};

struct captured_record {
	struct replayed_request request;
	struct cache_use use;
	uint32_t number, capture;
	enum omission omission;
	enum serving_role role;
	bool is_client, has_http, is_cut_short, output_is_estimate, cache_is_unknown;
};

/* The Unix times that a capture covers. */
struct captured_period {
	int64_t from_ns, until_ns;
	int64_t skipped_ns; /* the time before it that no capture covers */
	bool has_two_records;
};

static enum omission omission_of(const struct record *record)
{
	const int64_t *number = record->number;
	bool got_token = number[F_OUTPUT_TOKENS] > 0 || known(number[F_TTFT]);

	if (record->unsplit_reason == UNSPLIT_PROXIED)
		return OMIT_SECOND_RECORD;
	if (!got_token && record->outcome == OUTCOME_ERROR)
		return OMIT_FAILED;
	if (!got_token && record->outcome == OUTCOME_ABANDONED)
		return OMIT_ABANDONED;
	if (!got_token && record->outcome == OUTCOME_UNFINISHED)
		return OMIT_UNFINISHED;
	if (number[F_PROMPT_TOKENS] <= 0 || number[F_PROMPT_TOKENS] > MAX_PROMPT_TOKENS ||
	    number[F_OUTPUT_TOKENS] < 0 || number[F_OUTPUT_TOKENS] > MAX_PROMPT_TOKENS ||
	    number[F_START_TIME] < 0)
		return OMIT_UNKNOWN;
	return OMIT_NONE;
}

/* A decode server counts the KV cache that it fetched as cached, but that is no shared prefix. */
static int64_t reused_tokens(const struct record *record)
{
	int64_t cached = record->number[F_CACHED_TOKENS],
		external = record->number[F_EXTERNAL_CACHED_TOKENS];

	if (record->role != JOB_DECODE)
		return cached;
	return cached >= 0 && external >= 0 ? cached - external : UNKNOWN;
}

/* What the comparison of prompts showed, if the request had one prompt. */
static void name_parent(struct captured_record *kept, const struct cache_miss *miss)
{
	uint64_t capture = (uint64_t)kept->capture << 32;
	int32_t missed = cache_miss_avoidable_tokens(miss) - miss->tokens[MISS_DIVERGED];

	if (!miss->is_compared)
		return;
	kept->use.prompt = capture | (uint32_t)miss->number;
	if (!miss->parent || miss->cached != kept->use.cached_tokens)
		return;
	kept->use.parent = capture | (uint32_t)miss->parent;
	kept->use.shared_tokens =
		MIN(MIN(miss->cached + missed, miss->shared), kept->request.prompt_tokens);
}

static void fill_request(struct captured_record *kept, const struct record *record)
{
	const int64_t *number = record->number;
	int64_t arrival_ns = number[F_START_TIME], reused = reused_tokens(record);
	int64_t waited_us = MAX(known(number[F_TTFT]) ? number[F_TTFT] : number[F_TOTAL], 0);

	kept->request = (struct replayed_request){ arrival_ns, (int32_t)number[F_PROMPT_TOKENS],
						   (int32_t)MAX(number[F_OUTPUT_TOKENS], 1) };
	kept->use = (struct cache_use){
		arrival_ns + MIN(waited_us, (INT64_MAX - arrival_ns) / NS_PER_US) * NS_PER_US,
		(int32_t)MIN(MAX(reused, 0), number[F_PROMPT_TOKENS])
	};
	name_parent(kept, &record->miss);
	kept->is_cut_short = record->outcome != OUTCOME_OK && record->outcome != OUTCOME_NO_TOKEN;
	kept->output_is_estimate = record->estimated[F_OUTPUT_TOKENS];
	kept->cache_is_unknown = !known(reused);
}

bool captured_take(void *context, const struct record *record, const struct run *run)
{
	struct captured *captured = context;
	const char *model = record->text[F_MODEL];
	struct captured_record kept = {
		.number = ITEM_COUNT(struct captured_record, &captured->records),
		.capture = ITEM_COUNT(struct captured_period, &captured->periods),
		.omission = omission_of(record),
		.role = record->role,
		.is_client = record->side == SIDE_CLIENT,
		.has_http = !record->has_no_http,
	};

	(void)run;
	if (kept.number == MAX_REPLAYED_REQUESTS) {
		captured->error = log_error(
			-E2BIG,
			"there are over %d requests to replay; give fewer or shorter captures",
			MAX_REPLAYED_REQUESTS);
		return false;
	}
	if (!kept.omission)
		fill_request(&kept, record);
	if (!kept.omission && model) {
		captured->model = captured->model ?: xstrdup(model);
		captured->has_more_models |= strcmp(model, captured->model) != 0;
	}
	buffer_append(&captured->records, &kept, sizeof(kept));
	return true;
}

void captured_end_run(struct captured *captured, const struct run *run)
{
	int64_t from_ns = MAX(run->start_unix_ns, 0);
	struct captured_period period = {
		from_ns, from_ns + MIN(MAX(run->duration_ns, 0), INT64_MAX - from_ns),
		.has_two_records = warnings_has(&run->warnings, WARNING_TWO_RECORDS)
	};

	buffer_append(&captured->periods, &period, sizeof(period));
}

/*
 * One request can have several records: at a client and its server, at a prefill and a decode
 * server, or at an HTTP server and an engine that no id ties together. The second of each is used.
 */
static void omit_doubles(struct captured *captured)
{
	const struct captured_period *periods = (struct captured_period *)captured->periods.data;
	bool has_server = false, has_decode = false;

	FOR_EACH_ITEM (struct captured_record, record, &captured->records) {
		if (!record->is_client && record->has_http &&
		    periods[record->capture].has_two_records)
			record->omission = OMIT_SECOND_RECORD;
		has_server |= !record->omission && !record->is_client;
		has_decode |= !record->omission && record->role == JOB_DECODE;
	}
	FOR_EACH_ITEM (struct captured_record, record, &captured->records) {
		if (has_server && record->is_client)
			record->omission = OMIT_CLIENT;
		else if (has_decode && record->role == JOB_PREFILL)
			record->omission = OMIT_SECOND_RECORD;
	}
}

/* Logs what is left out, and moves the other records to the front. Returns how many those are. */
static size_t drop_omitted(struct captured *captured)
{
	struct captured_record *records = (struct captured_record *)captured->records.data;
	size_t total = ITEM_COUNT(struct captured_record, &captured->records);
	size_t counts[OMISSIONS] = {}, size = 0;
	char reasons[512];

	for (size_t i = 0; i < total; i++) {
		enum omission omission = records[i].omission;

		if (!omission)
			records[counts[OMIT_NONE]] = records[i];
		counts[omission]++;
	}
	for (int i = OMIT_NONE + 1; i < OMISSIONS; i++)
		if (counts[i])
			size += snprintf(reasons + size, sizeof(reasons) - size, "%s%zu %s",
					 size ? ", " : "", counts[i], omission_texts[i]);
	if (size)
		log_line("left out %zu of %zu record%s: %s", total - counts[OMIT_NONE], total,
			 plural((int64_t)total), reasons);
	captured->records.size = counts[OMIT_NONE] * sizeof(*records);
	return counts[OMIT_NONE];
}

static int by_start(const void *left, const void *right)
{
	const struct captured_period *const *a = left, *const *b = right;

	return ((*a)->from_ns > (*b)->from_ns) - ((*a)->from_ns < (*b)->from_ns);
}

/* Captures from different days follow each other, with no wait between them. */
static void skip_uncovered_time(struct captured *captured)
{
	struct captured_period *periods = (struct captured_period *)captured->periods.data;
	size_t count = ITEM_COUNT(struct captured_period, &captured->periods);
	struct captured_period **sorted = xzalloc(count * sizeof(void *));
	int64_t skipped_ns = 0;

	for (size_t i = 0; i < count; i++)
		sorted[i] = &periods[i];
	qsort(sorted, count, sizeof(void *), by_start);
	for (int64_t i = 0, covered_ns = sorted[0]->from_ns; i < (int64_t)count; i++) {
		skipped_ns += MAX(sorted[i]->from_ns - covered_ns, 0);
		sorted[i]->skipped_ns = skipped_ns;
		covered_ns = MAX(covered_ns, sorted[i]->until_ns);
	}
	free(sorted);
	FOR_EACH_ITEM (struct captured_record, record, &captured->records) {
		int64_t by_ns =
			MIN(periods[record->capture].skipped_ns, record->request.arrival_ns);

		record->request.arrival_ns -= by_ns;
		record->use.first_token_ns -= by_ns;
	}
	if (count > 1)
		log_line("%zu captures are merged by their clocks, and all go to the one URL",
			 count);
	if (skipped_ns)
		log_line("no capture covers %.1f s between them; that time is skipped",
			 (double)skipped_ns / NS_PER_S);
}

static void log_requests(int64_t count, const char *what)
{
	if (count)
		log_line("for %lld request%s, %s", (long long)count, plural(count), what);
}

static void log_differences(const struct captured *captured)
{
	int64_t cut_short = 0, estimated = 0, cache_unknown = 0;

	FOR_EACH_ITEM (const struct captured_record, record, &captured->records) {
		cut_short += record->is_cut_short;
		estimated += record->output_is_estimate;
		cache_unknown += record->cache_is_unknown;
	}
	log_requests(cut_short, "the reply was cut short; the replay asks for as much as was made");
	log_requests(estimated, "the output's length is an estimate, from the events in the reply");
	log_requests(cache_unknown, "the cached tokens are unknown, so no prefix is shared");
	if (captured->has_more_models)
		log_line("the requests name several models or adapters, and all go to one");
}

static int by_arrival(const void *left, const void *right)
{
	const struct captured_record *a = left, *b = right;
	int64_t later_ns = a->request.arrival_ns - b->request.arrival_ns;

	return later_ns ? (later_ns > 0) - (later_ns < 0) : (int)a->number - (int)b->number;
}

int captured_finish(struct captured *captured, const char *name, struct replay_workload *workload)
{
	struct captured_record *records = (struct captured_record *)captured->records.data;

	omit_doubles(captured);

	size_t count = drop_omitted(captured);

	if (!count)
		return log_error(
			-ENODATA,
			"%s has no request to replay; one needs a token, and known prompt_tokens and output_tokens",
			name);
	skip_uncovered_time(captured);
	log_differences(captured);
	qsort(records, count, sizeof(*records), by_arrival);

	struct cache_use *uses = xzalloc(count * sizeof(*uses));

	*workload = (struct replay_workload){ xzalloc(count * sizeof(*workload->requests)), count };
	for (size_t i = 0; i < count; i++) {
		workload->requests[i] = records[i].request;
		uses[i] = records[i].use;
	}
	parents_choose(workload, uses);
	free(uses);
	return 0;
}

void captured_free(struct captured *captured)
{
	buffer_free(&captured->records);
	buffer_free(&captured->periods);
	free(captured->model);
}
