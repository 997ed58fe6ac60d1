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
};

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
			.has_vector = true,
			.vector_argument = AFTER_RESULT(1),
		},
		.is_alternative = true,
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
	sequence->answered_in = worker->rounds;
	if (!known(sequence->prompt_tokens))
		sequence->prompt_tokens = call->values[1];
}

static void take_call(void *state, const struct call *call)
{
	const struct origin *origin = &call->origin;
	struct worker *worker = worker_find_or_add(call);
	struct sequence *sequence;

	(void)state;
	if (worker->is_timed && call->probe != ANSWER)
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
	default:
		worker_open_listing(worker, origin);
		for (size_t i = 0; i < call->item_count; i++)
			add_member(worker, sequence_find_or_add(origin, call->items[i]),
				   (int64_t)i >= call->values[0]);
	}
	worker->is_growing = call->probe == GROW;
}

static uint32_t needless_probes(const struct origin *origin)
{
	const struct worker *worker = worker_of(origin);

	if (!worker || worker->times != TIMES_ALWAYS)
		return 0;
	return 1 << LIST_ONE | 1 << GROW | 1 << LIST_ALL |
	       (worker->scheduling == SCHEDULING_DEEP) << ANSWER;
}

const struct call_reader trtllm_calls = {
	.library = "libtensorrt_llm.so",
	.probes = probes,
	.probe_count = ARRAY_SIZE(probes),
	.take = take_call,
	.needless = needless_probes,
};
