/* Pairs the prefill and decode records of each request, and splits its time into legs. */
#include "analysis/handovers.h"

#include <stdio.h>

#include "engine/engine.h"

const char *const leg_names[LEGS] = {
	"prefill_queue_ms", "prefill_ms",      "prefill_other_ms", "decode_queue_ms",
	"handover_ms",	    "first_decode_ms", "decode_other_ms",  "together_ms",
};

static int64_t sum(int64_t a, int64_t b)
{
	return known(a) ? a + MAX(b, 0) : UNKNOWN;
}

/* Takes the prefill server's time out of the decode server's wait, so that it counts once. */
static void remove_overlap(int64_t legs_us[LEGS])
{
	enum leg wait = known(legs_us[LEG_HANDOVER]) ? LEG_HANDOVER : LEG_DECODE_OTHER;

	for (enum leg leg = 0; leg <= LEG_PREFILL_OTHER; leg++)
		legs_us[wait] = MAX(legs_us[wait] - MAX(legs_us[leg], 0), 0);
}

/* On most engines, the decode server gets the request after the prefill server's whole reply. */
void legs_fill(int64_t legs_us[LEGS], const struct record *record)
{
	const int64_t *number = record->number;
	bool is_prefill = record->role == JOB_PREFILL;
	int64_t whole_us = number[is_prefill ? F_TOTAL : F_TTFT];
	enum leg other = is_prefill ? LEG_PREFILL_OTHER : LEG_DECODE_OTHER;

	if (is_prefill) {
		legs_us[LEG_PREFILL_QUEUE] = number[F_QUEUE];
		legs_us[LEG_PREFILL] = sum(number[F_PREFILL], number[F_FIRST_SAMPLE]);
	} else {
		legs_us[LEG_HANDOVER] = number[F_DEFERRED];
		legs_us[LEG_DECODE_QUEUE] = sum(number[F_QUEUE], 0) - MAX(number[F_DEFERRED], 0);
		legs_us[LEG_FIRST_DECODE] = sum(number[F_PREFILL], number[F_FIRST_SAMPLE]);
	}
	legs_us[other] = whole_us;
	for (enum leg leg = is_prefill ? LEG_PREFILL_QUEUE : LEG_DECODE_QUEUE;
	     leg < other && known(whole_us); leg++)
		legs_us[other] = MAX(legs_us[other] - MAX(legs_us[leg], 0), 0);
	if (!known(legs_us[LEG_PREFILL_OTHER]) || !known(legs_us[LEG_DECODE_OTHER]))
		return;
	if (engine_or_default(record->text[F_ENGINE])->traits.decode_waits_through_prefill)
		remove_overlap(legs_us);
	legs_us[LEG_TOGETHER] = 0;
	for (enum leg leg = 0; leg < LEG_TOGETHER; leg++)
		legs_us[LEG_TOGETHER] += MAX(legs_us[leg], 0);
}

void handovers_add(struct handovers *handovers, const struct record *record)
{
	bool is_decode = record->role == JOB_DECODE;
	struct handover *handover;

	if (!record_is_disaggregated(record))
		return;
	handovers->records[is_decode]++;
	if (!record->shared_id)
		return;
	HASH_FIND_STR(handovers->all, record->shared_id, handover);
	if (!handover && HASH_COUNT(handovers->all) == MAX_HANDOVERS)
		return;
	if (!handover) {
		size_t size = strlen(record->shared_id) + 1;

		handover = xzalloc(sizeof(*handover) + size);
		memcpy(handover->shared_id, record->shared_id, size);
		for (enum leg leg = 0; leg < LEGS; leg++)
			handover->legs_us[leg] = UNKNOWN;
		HASH_ADD_STR(handovers->all, shared_id, handover);
	}
	handover->counts[is_decode] = MIN(handover->counts[is_decode] + 1, 2);
	snprintf(handover->ids[is_decode], RECORD_ID_BYTES, "%s", record->text[F_ID]);
	legs_fill(handover->legs_us, record);
}

void handovers_free(struct handovers *handovers)
{
	FOR_EACH_REMOVED (handover, handovers->all)
		free(handover);
}

int64_t handovers_values(const struct handovers *handovers, enum leg leg, struct buffer *values)
{
	int64_t pairs = 0;

	values->size = 0;
	for (const struct handover *handover = handovers->all; handover;
	     handover = handover->hh.next) {
		pairs += handover_is_pair(handover);
		if (handover_is_pair(handover) && known(handover->legs_us[leg]))
			buffer_append(values, &handover->legs_us[leg], sizeof(int64_t));
	}
	sort_values(values);
	return pairs;
}
