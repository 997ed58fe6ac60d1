/* The functions that are probed in the first worker, and what each call means: see worker.h. */
#include "engine/trtllm/trtllm.h"
#include "engine/trtllm/worker.h"

#define BATCH_MANAGER "12tensorrt_llm13batch_manager"
#define MANAGER BATCH_MANAGER "16kv_cache_manager14KVCacheManager"
#define MAPPER BATCH_MANAGER "19kv_cache_manager_v211IndexMapper"

/* The calls of one round come closer together than this, and a step takes longer. */
#define ROUND_GAP_NS (2 * NS_PER_MS)

enum {
	LIST_ONE, /* lists one member of a batch */
	GROW,	  /* makes room in the KV cache for a member's next token */
	ANSWER,	  /* builds one request's response */
	LIST_ALL, /* lists a whole batch, in the second version of the KV cache manager */
	SCHEDULE, /* sorts the batch that the scheduler has chosen */
};

/* The probes that show the members of batches. */
#define LISTINGS (1U << LIST_ONE | 1U << GROW | 1U << LIST_ALL | 1U << SCHEDULE)

/* clang-format off */
/* Arguments count from 0, and 0 is C++'s this. getCopyIndex() returns a class. */
static const struct call_probe probes[] = {
	[LIST_ONE] = {
		.symbol = "_ZNK" MANAGER "16copyBlockOffsetsER",
		.title = "KVCacheManager::copyBlockOffsets",
		.spec.values = { { .argument = 3, .bytes = sizeof(int64_t) },
				 { .argument = 2, .bytes = sizeof(int32_t) } },
		.is_alternative = true,
	},
	[GROW] = {
		.symbol = "_ZN" MANAGER "8addTokenEm",
		.title = "KVCacheManager::addToken",
		.spec.values = { { .argument = 1, .bytes = sizeof(int64_t) } },
		.is_optional = true,
	},
	[ANSWER] = {
		.symbol = "_ZN" BATCH_MANAGER "10LlmRequest22createSerializedResultE",
		.title = "LlmRequest::createSerializedResult",
		.spec.values = { { .argument = 0, .bytes = sizeof(int64_t), .hops = 1 },
				 { .argument = 0, .bytes = sizeof(int32_t), .hops = 1, .offsets = { 8 } } },
	},
	[LIST_ALL] = {
		.symbol = "_ZN" MAPPER "12getCopyIndexERKSt6vectorIm",
		.title = "IndexMapper::getCopyIndex",
		.spec = {
			.values = { { .argument = AFTER_RESULT(2), .bytes = sizeof(int32_t) } },
			.vector_count = 1,
			.vector_arguments = { AFTER_RESULT(1) },
		},
		.is_alternative = true,
	},
	[SCHEDULE] = {
		.symbol = "_ZN" BATCH_MANAGER "5utils12sortRequestsERSt6vectorISt10shared_ptr",
		.title = "utils::sortRequests",
		.spec = { .vector_count = 2, .vector_arguments = { 0, 1 }, .holds_pointers = true },
		.is_optional = true,
	},
};
/* clang-format on */

static void add_member(struct worker *worker, struct sequence *sequence, bool says_decode)
{
	struct batch_list *list = worker->listing;

	if (!list || !sequence || sequence->listed_in == list->number ||
	    list->count == MAX_STEP_MEMBERS)
		return;

	/* A first chunk can be given room for draft tokens, which makes it look like a decode. */
	bool is_first = !sequence->listed_in, in_prompt = is_first || !says_decode;

	if (is_first)
		sequence->scheduled_ns = list->opened_ns;
	sequence->listed_in = list->number;
	list->is_all_new &= is_first && !says_decode;
	list->prompts += in_prompt;
	choice_note_member(&worker->choice, list->number, sequence->id);
	list->members[list->count++] = (struct listed){ sequence->id, in_prompt };
}

/*
 * With KVCacheManager, a member is decoding if addToken() made room for it in this turn of the
 * loop, and after the member was first listed.
 */
static bool has_just_grown(const struct worker *worker, const struct sequence *sequence)
{
	return sequence->grew_in == worker->growths && worker->grew_ns > worker->round_ns &&
	       worker->grew_ns > sequence->scheduled_ns;
}

static bool opens_round(const struct worker *worker, const struct sequence *sequence,
			int64_t time_ns)
{
	bool sees_listings = worker->batches && !worker->is_timed;

	/* With no listing between them, two rounds that share no request are told apart by time. */
	return worker->listing || !worker->rounds || sequence->answered_in == worker->rounds ||
	       (!sees_listings && !sequence->answered_in &&
		time_ns - worker->answered_ns > ROUND_GAP_NS);
}

static void take_answer(struct worker *worker, const struct call *call)
{
	struct sequence *sequence = sequence_find_or_add(&call->origin, call->values[0]);

	if (!sequence)
		return;
	if (opens_round(worker, sequence, call->origin.time_ns))
		worker_take_round(worker, &call->origin);

	struct round *round = &worker->round_log[worker->rounds % KEPT_ROUNDS];

	round->members++;
	round->unanswered += !sequence->has_response;
	round->has_earlier_member |= sequence->answered_in != 0;
	worker->answered_ns = call->origin.time_ns;
	if (!sequence->answered_in)
		sequence->first_answered_ns = call->origin.time_ns;
	else if (sequence->answered_in < worker->rounds - 1)
		worker->has_stream_interval = true;
	sequence->answered_in = worker->rounds;
	if (!known(sequence->prompt_tokens))
		sequence->prompt_tokens = call->values[1];
}

/* The call's items are a batch's ids, and its first value says how many of them are prompts. */
static void take_whole_batch(struct worker *worker, const struct call *call)
{
	worker_open_listing(worker, &call->origin);
	for (size_t i = 0; i < call->item_count; i++)
		add_member(worker, sequence_find_or_add(&call->origin, call->items[i]),
			   (int64_t)i >= call->values[0]);
}

static void take_choice(struct worker *worker, const struct call *call)
{
	if (!call->item_count || call->origin.time_ns < worker->probed_ns)
		return;
	worker_close_listing(worker, &call->origin);
	choice_take(&worker->choice, worker->batches + 1, call->items, call->item_count,
		    (size_t)call->values[0]);
	if (worker->choice.verdict == CHOICE_IS_BATCH)
		take_whole_batch(worker, call);
}

static uint32_t probes_replaced_by_choice(const struct worker *worker)
{
	return worker->choice.verdict == CHOICE_IS_BATCH ? LISTINGS & ~(1U << SCHEDULE) : 0;
}

static void take_call(void *state, const struct call *call)
{
	const struct origin *origin = &call->origin;
	struct worker *worker = worker_find_or_add(call, (call->dropped & LISTINGS) == LISTINGS);
	struct sequence *sequence;

	(void)state;
	if ((worker->is_timed ? LISTINGS : probes_replaced_by_choice(worker)) >> call->probe & 1)
		return;
	switch (call->probe) {
	case ANSWER:
		take_answer(worker, call);
		break;
	case GROW:
		worker_close_listing(worker, origin);
		worker->grew_ns = origin->time_ns;
		worker->growths += !worker->is_growing;
		if ((sequence = sequence_find_or_add(origin, call->values[0])))
			sequence->grew_in = worker->growths;
		break;
	case LIST_ONE:
		if (!call->values[1])
			worker_open_listing(worker, origin);
		if ((sequence = sequence_find_or_add(origin, call->values[0])))
			add_member(worker, sequence, has_just_grown(worker, sequence));
		break;
	case SCHEDULE:
		take_choice(worker, call);
		break;
	default:
		take_whole_batch(worker, call);
	}
	worker->is_growing = call->probe == GROW;
}

static uint32_t needless_probes(const struct origin *origin)
{
	const struct worker *worker = worker_of(origin);

	if (!worker)
		return 0;
	if (worker->times != TIMES_ALWAYS)
		return probes_replaced_by_choice(worker);
	return LISTINGS | (worker->scheduling == SCHEDULING_DEEP) << ANSWER;
}

const struct call_reader trtllm_calls = {
	.library = "libtensorrt_llm.so",
	.probes = probes,
	.probe_count = ARRAY_SIZE(probes),
	.take = take_call,
	.needless = needless_probes,
};
