/* Adds the outer hops' times to the innermost hop's record. */
#include "analysis/hops/join.h"

#include "timeline/parts.h"

static const enum hop_time prefill_times[] = { HOP_UPLOAD,	HOP_SOCKET_WAIT, HOP_PREPROCESS,
					       HOP_ENGINE_WAIT, HOP_PREFILL,	 HOP_FIRST_SAMPLE };

static enum field component_of(enum field field)
{
	const struct ttft_part *part = ttft_parts;

	while (part->field != field)
		part++;
	return part->component;
}

/* Adds to a part and to its component. Returns what was added. */
static int64_t add(struct record *record, enum field field, int64_t us)
{
	enum field component = component_of(field);

	if (!known(us))
		return 0;
	record->number[field] = MAX(record->number[field], 0) + us;
	if (component != field)
		record->number[component] = MAX(record->number[component], 0) + us;
	return us;
}

static void mark_estimated(struct record *record, enum field field)
{
	record->estimated[field] = known(record->number[field]);
}

/* Returns the time that lay before the next hop got the request. */
static int64_t add_proxy(struct record *record, const struct hop *hop, bool is_streamed)
{
	int64_t before_us = add(record, F_PROXY_OWN, hop_us(hop, HOP_PROXY_OWN)) +
			    add(record, F_PROXY_CALLS, hop_us(hop, HOP_PROXY_CALLS)) +
			    add(record, F_PROXY_RETRY, hop_us(hop, HOP_PROXY_RETRY));

	if (is_streamed)
		add(record, F_PROXY_REPLY, hop_us(hop, HOP_PROXY_REPLY));
	if (hop->us[HOP_PROXY_CALLS] > 0)
		mark_estimated(record, F_PROXY_CALLS);
	if (hop->retries_are_inferred)
		mark_estimated(record, F_PROXY_RETRY);
	if (hop->us[HOP_PROXY_CALLS] > 0 || hop->retries_are_inferred)
		mark_estimated(record, F_PROXY_OWN);
	if (hop->final_is_inferred) {
		mark_estimated(record, F_PROXY_REQUEST);
		mark_estimated(record, F_PROXY_REPLY);
	}
	return before_us;
}

static int64_t add_outer_hop(struct record *record, const struct hop *hop, bool is_streamed)
{
	if (hop->is_call) {
		record->number[F_CLIENT_DELAY] = hop_us(hop, HOP_CLIENT_DELAY);
		return 0;
	}
	if (hop->attempts)
		record->number[F_ATTEMPTS] = MAX(record->number[F_ATTEMPTS], 1) + hop->attempts - 1;
	record->estimated[F_ATTEMPTS] |= hop->retries_are_inferred;
	add(record, F_TRANSMIT, hop_us(hop, HOP_TRANSMIT));
	if (add(record, F_RTT, hop_us(hop, HOP_RTT)))
		record->estimated[F_RTT] = record->estimated[F_NETWORK] = true;
	return add(record, F_UPLOAD, hop_us(hop, HOP_UPLOAD)) + add_proxy(record, hop, is_streamed);
}

int64_t prefill_reply_us(const struct hop *prefill)
{
	int64_t us = hop_us(prefill, HOP_TOTAL);

	if (!known(us) || !known(hop_us(prefill, HOP_PREFILL)))
		return UNKNOWN;
	for (size_t i = 0; i < ARRAY_SIZE(prefill_times); i++)
		us -= MAX(hop_us(prefill, prefill_times[i]), 0);
	return MAX(us, 0);
}

static int64_t add_prefill(struct record *record, const struct hop *prefill)
{
	int64_t us = add(record, F_POSTPROCESS, prefill_reply_us(prefill));

	for (size_t i = 0; i < ARRAY_SIZE(prefill_times); i++)
		us += add(record, hop_field(prefill_times[i]), hop_us(prefill, prefill_times[i]));
	mark_estimated(record, F_PREFILL);
	for (enum field field = F_PREFILL_OWN; field <= F_PREFILL_IDLE; field++) {
		record->number[field] = UNKNOWN;
		record->estimated[field] = false;
	}
	return us + add(record, F_UNATTRIBUTED,
			known(hop_us(prefill, HOP_TOTAL)) ?
				MAX(hop_us(prefill, HOP_TOTAL) - us, 0) :
				UNKNOWN);
}

/* A proxy's socket wait is part of its own time, and what lies beyond the proxy is `between`. */
static void end_at_proxy(struct record *record, const struct hop *hop, bool is_streamed)
{
	if (known(record->number[F_UPLOAD]))
		add(record, F_UPLOAD, hop_us(hop, HOP_UPLOAD) - record->number[F_UPLOAD]);
	record->number[F_QUEUE] = record->number[F_SOCKET_WAIT] = UNKNOWN;
	record->number[F_UNATTRIBUTED] = MIN(record->number[F_UNATTRIBUTED], 0);
	record->number[F_SERVER_TTFT] = UNKNOWN;
	record->estimated[F_SERVER_TTFT] = false;
	if (record->unsplit_reason > UNSPLIT_NO_TOKEN) {
		record->unsplit_reason = UNSPLIT_PROXIED;
		record->text[F_UNSPLIT_REASON] = unsplit_reasons[UNSPLIT_PROXIED].name;
	}
	add_proxy(record, hop, is_streamed);
}

static void take_entry(struct record *record, const struct hop *entry)
{
	const char **text = record->text;

	text[F_PEER] = hop_text(entry, TEXT_PEER);
	text[F_PEER_ADDRESS] = hop_text(entry, TEXT_PEER_ADDRESS);
	text[F_REQUEST_ID] = hop_text(entry, TEXT_REQUEST_ID) ?: text[F_REQUEST_ID];
	if (hop_text(entry, TEXT_TRACE_ID)) {
		text[F_TRACE_ID] = hop_text(entry, TEXT_TRACE_ID);
		record->parent_id = hop_text(entry, TEXT_PARENT_ID);
	}
	record->is_from_loopback = entry->is_from_loopback;
	record->has_no_http = false;
}

size_t join_top(const struct hop_path *path)
{
	size_t top = 0;

	while (top + 1 < path->count && !known(hop_us(path->hops[top], HOP_TTFT)) &&
	       !(hop_saw_the_end(path->hops[top]) && known(hop_us(path->hops[top], HOP_TOTAL))))
		top++;
	return top;
}

static int64_t sum_of_components(const struct record *record)
{
	int64_t us = 0;

	for (const struct ttft_part *part = ttft_parts; part < ttft_parts + SPLIT_ROWS; part++)
		us += part_is_component(part) ? MAX(record->number[part->field], 0) : 0;
	return us;
}

/* The hops can add up to a little too much, since round trips are estimates and probes run late. */
static void set_ttft(struct record *record, int64_t ttft_us)
{
	static const enum field least_sure[] = { F_RTT,	      F_TRANSMIT,     F_PROXY_REPLY,
						 F_PROXY_OWN, F_UNATTRIBUTED, F_POSTPROCESS };
	int64_t *number = record->number, left_us = ttft_us - sum_of_components(record);

	for (size_t i = 0; i < ARRAY_SIZE(least_sure) && left_us < 0; i++)
		if (known(number[least_sure[i]]))
			left_us -= add(record, least_sure[i], MAX(left_us, -number[least_sure[i]]));
	if (known(number[F_FIRST_ANSWER]) && known(number[F_TTFT]))
		number[F_FIRST_ANSWER] = MAX(number[F_FIRST_ANSWER] + ttft_us - number[F_TTFT], 0);
	number[F_TTFT] = ttft_us - MIN(left_us, 0);
	number[F_UNATTRIBUTED] = MAX(number[F_UNATTRIBUTED], 0);
	number[F_BETWEEN] = MAX(left_us, 0);
	number[F_WAITED] = UNKNOWN;
	record->estimated[F_BETWEEN] = true;
	record->got_no_token = false;
}

static void set_no_token(struct record *record, int64_t waited_us)
{
	record->number[F_TTFT] = record->number[F_FIRST_ANSWER] = UNKNOWN;
	record->number[F_UNATTRIBUTED] = UNKNOWN;
	record->number[F_WAITED] = waited_us;
	record->estimated[F_TTFT] = false;
	record->got_no_token = true;
}

/* before_us lay between the top hop's start and the innermost hop's. */
static void take_top(struct record *record, const struct hop *top, bool is_own, int64_t before_us)
{
	int64_t *number = record->number, ttft_us = hop_us(top, HOP_TTFT);

	if (hop_saw_the_end(top)) {
		record->outcome = top->outcome;
		record->text[F_OUTCOME] = outcome_names[top->outcome];
	}
	if (known(hop_us(top, HOP_TOTAL)))
		number[F_TOTAL] = hop_us(top, HOP_TOTAL) + (is_own ? before_us : 0);
	if (before_us || !is_own)
		number[F_FIRST_BYTE] = UNKNOWN;
	if (known(hop_us(top, HOP_WAITED))) {
		set_no_token(record, hop_us(top, HOP_WAITED) + (is_own ? before_us : 0));
	} else if (top->is_streamed && known(ttft_us) && !is_own) {
		number[F_STREAM] = true;
		set_ttft(record, ttft_us);
	} else if (known(number[F_TTFT])) {
		/* A reply that is not streamed shows its first token only at the engine. */
		set_ttft(record, number[F_TTFT] + before_us);
		record->estimated[F_TTFT] |= before_us > 0;
	}
}

bool join_hops(struct record *joined, const struct record *own, const struct hop_path *path)
{
	const struct hop *innermost = path->own;
	size_t top = join_top(path);
	bool is_streamed = path->hops[top]->is_streamed;
	int64_t before_us = 0;

	if (path->count == 1 && !innermost->final && !path->prefill)
		return false;
	*joined = *own;
	if (innermost->final)
		end_at_proxy(joined, innermost, is_streamed);
	for (size_t i = top; i + 1 < path->count; i++)
		before_us += add_outer_hop(joined, path->hops[i], is_streamed);
	if (path->prefill_came_first)
		before_us += add_prefill(joined, path->prefill);
	if (path_entry(path) && path_entry(path) != innermost)
		take_entry(joined, path_entry(path));
	take_top(joined, path->hops[top], path->hops[top] == innermost, before_us);
	joined->start_ns -= before_us * NS_PER_US;
	if (known(joined->number[F_START_TIME]))
		joined->number[F_START_TIME] -= before_us * NS_PER_US;
	joined->estimated[F_START_TIME] |= before_us && known(joined->number[F_START_TIME]);
	joined->text[F_LINK] = path->is_inferred ? "inferred" : "exact";
	joined->text[F_CALLER_ID] = NULL;
	return true;
}
