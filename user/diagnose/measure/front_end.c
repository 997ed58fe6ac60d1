/* Measures the causes that lie in the front end and its sockets. */
#include "diagnose/measure/measure.h"
#include "diagnose/waiting.h"

/* The evidence describes the stall that cost the request the most. */
static void measure_stalls(const struct request_context *context, int64_t pid, struct blame *blame)
{
	int64_t longest_ns = 0;

	FOR_EACH_INTERVAL (stall, &context->jobs->stalls, context->marks[ARRIVED],
			   MAX(context->marks[READ], context->marks[WRITTEN])) {
		if (stall->kind != INTERVAL_SILENCE || stall->place != pid)
			continue;

		int64_t ns = front_end_wait_ns(context, stall->from_ns, stall->until_ns);

		blame->ns += ns;
		if (ns <= longest_ns)
			continue;
		longest_ns = ns;
		blame->occasion = stall->until_ns;

		bool has_culprit = stall_has_culprit(context, stall);

		blame_set_name(blame, has_culprit ? stall->silence.call : "");
		blame->blocker_bytes =
			has_culprit && stall->silence.exchange ? stall->silence.bytes : UNKNOWN;
	}
}

/* While the request waited for the front end, the front end was either stalled or busy. */
void measure_front_end(const struct record *record, struct blame blames[CAUSES])
{
	const struct request_context *context = record->context;
	struct blame *stalled = &blames[CAUSE_FRONT_END_STALL],
		     *busy = &blames[CAUSE_FRONT_END_BUSY];

	measure_stalls(context, record->number[F_PID], stalled);
	busy->ns = front_end_wait_ns(context, 0, INT64_MAX) - stalled->ns;
	/* If the front end may have withheld tokens on purpose, count only the wait to be read. */
	if (record->estimated[F_POSTPROCESS] && !field_ns(record, F_WITHHELD)) {
		stalled->ns = MIN(stalled->ns, field_ns(record, F_SOCKET_WAIT));
		busy->ns -= field_ns(record, F_POSTPROCESS);
	}
}

void measure_preprocess(const struct record *record, struct blame blames[CAUSES])
{
	blames[CAUSE_PREPROCESS].ns = field_ns(record, F_PREPROCESS);
	blames[CAUSE_PREPROCESS].blockers = record->context->others_preparing;
	blames[CAUSE_PREPROCESS].request_bytes = record->number[F_REQUEST_BYTES];
}

void measure_withheld(const struct record *record, struct blame blames[CAUSES])
{
	blames[CAUSE_WITHHELD].ns = field_ns(record, F_WITHHELD);
}

void measure_nagle(const struct record *record, struct blame blames[CAUSES])
{
	blames[CAUSE_NAGLE].ns = record->context->held_by_nagle ? field_ns(record, F_TRANSMIT) : 0;
}
