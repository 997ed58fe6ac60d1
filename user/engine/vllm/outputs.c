/* Reads one job's output in a step, and learns the layout from it, as messages.h explains. */
#include "engine/vllm/messages.h"

enum { FINISH_STOP, FINISH_LENGTH, FINISH_ABORT, FINISH_ERROR };
#define MAX_FINISH_CODE 15
/*
 * A position is proven to be the finish reason's once this many jobs have ended with a code there.
 */
#define PROVING_FINISHES 8

/*
 * Positions in the old releases that send cached tokens as a plain integer. Later ones send a map.
 */
#define BARE_EVENTS_AT 7
#define BARE_CACHED_AT 10

static const char *const finish_reasons[] = { "stop", "length", "abort", "error", "repetition" };

/* Where an output has values of each shape. Past its end, all are nil. */
struct shapes {
	positions_t nils, strings, integers, events;
	positions_t codes;	 /* integers that could be a finish reason */
	positions_t failures;	 /* those that could mean an abort or an error */
	positions_t token_lists; /* empty ones too */
	positions_t empty_lists;
};

static positions_t bit(size_t position)
{
	return (positions_t)1 << position;
}

static bool is_single(positions_t positions)
{
	return positions && !(positions & (positions - 1));
}

static struct msgpack first_at(const struct fields *fields, positions_t positions)
{
	return fields->at[__builtin_ctzll(positions)];
}

static positions_t positions_with_value(const struct fields *fields, positions_t integers,
					int64_t value)
{
	positions_t found = 0;

	for (; integers; integers &= integers - 1)
		if (first_at(fields, integers).integer == value)
			found |= integers & -integers;
	return found;
}

static bool are_events(struct msgpack list)
{
	struct msgpack event = msgpack_first(list);

	if (event.type != MSGPACK_MAP)
		return false;
	for (uint32_t i = 0; i < list.size; i++, event = msgpack_next(event))
		if (!known(shape_count(msgpack_member(event, "type"))) ||
		    !known(shape_stamp_ns(msgpack_member(event, "timestamp"))))
			return false;
	return true;
}

static void read_prefill_stats(struct msgpack map, struct job_output_message *output)
{
	int64_t cached = shape_count(msgpack_member(map, "num_cached_tokens"));

	if (!known(cached))
		return;
	output->cached_tokens = cached;
	output->prompt_tokens = shape_count(msgpack_member(map, "num_prompt_tokens"));
	output->external_cached_tokens =
		shape_count(msgpack_member(map, "num_external_cached_tokens"));
}

/* Also reads the fields that their shape alone identifies. */
static struct shapes find_shapes(const struct fields *fields, struct job_output_message *output)
{
	struct shapes shapes = { .nils = ~(positions_t)0 };

	for (size_t i = 0; i < fields->count; i++) {
		const struct msgpack *value = &fields->at[i];

		if (value->type == MSGPACK_NIL)
			continue;
		shapes.nils &= ~bit(i);
		if (value->type == MSGPACK_INTEGER) {
			shapes.integers |= bit(i);
			if (value->integer >= 0 && value->integer <= MAX_FINISH_CODE)
				shapes.codes |= bit(i);
			if (value->integer == FINISH_ABORT || value->integer == FINISH_ERROR)
				shapes.failures |= bit(i);
		} else if (value->type == MSGPACK_STRING) {
			shapes.strings |= bit(i);
		} else if (value->type == MSGPACK_MAP) {
			read_prefill_stats(*value, output);
		} else if (known(shape_token_count(*value))) {
			shapes.token_lists |= bit(i);
			shapes.empty_lists |= value->size ? 0 : bit(i);
		} else if (value->type == MSGPACK_ARRAY && are_events(*value)) {
			shapes.events |= bit(i);
			output->events = *value;
		}
	}
	return shapes;
}

/* The id is the string that a request was submitted under. Any other could be a user's text. */
static struct job_progress *find_id(struct output_layout *layout, struct lru_map *remembered,
				    const struct fields *fields, struct job_output_message *output)
{
	positions_t candidates = ~layout->not_id;
	char id[MAX_ID_BYTES];

	if (layout->id_is_proven || candidates == bit(0))
		output->id = first_at(fields, candidates);
	for (; candidates && remembered && !layout_is_proven(layout);
	     candidates &= candidates - 1) {
		struct job_progress *progress = lru_map_find(
			remembered, shape_id(first_at(fields, candidates), id), sizeof(*progress));

		if (!progress)
			continue;
		output->id = first_at(fields, candidates);
		layout->not_id = ~(candidates & -candidates);
		layout->id_is_proven = true;
		return progress;
	}
	return NULL;
}

/* How many tokens the output has, or UNKNOWN if the candidate lists differ in length. */
static int64_t count_tokens(struct output_layout *layout, const struct fields *fields,
			    const struct shapes *shapes)
{
	int64_t count = UNKNOWN;

	layout->not_tokens |= ~shapes->token_lists;
	/* Only an output that ends in failure, or in an embedding, has no token. */
	if (~layout->not_tokens & ~shapes->empty_lists && !(shapes->failures & ~layout->not_finish))
		layout->not_tokens |= shapes->empty_lists;
	for (positions_t candidates = ~layout->not_tokens; candidates;
	     candidates &= candidates - 1) {
		int64_t length = shape_token_count(first_at(fields, candidates));

		if (known(count) && length != count)
			return UNKNOWN;
		count = length;
	}
	return count;
}

/*
 * The finish reason is nil until a job's last output, and then a small integer. A job that has
 * reached its max_tokens has ended, almost always with the reason "length".
 */
static void learn_finish(struct output_layout *layout, const struct fields *fields,
			 const struct shapes *shapes, struct job_progress *progress, int64_t tokens)
{
	layout->not_finish |= progress->last_integers;
	progress->last_integers = shapes->integers;
	progress->tokens += tokens;

	positions_t codes = shapes->codes & ~layout->not_finish;
	positions_t proven = 0;

	if (progress->tokens == progress->max_tokens)
		proven = positions_with_value(fields, codes, FINISH_LENGTH);
	else if (is_single(codes & layout->seen_nil) && ++layout->finishes >= PROVING_FINISHES)
		proven = codes & layout->seen_nil;
	if (!is_single(proven))
		return;
	layout->not_finish = ~proven;
	layout->seen_nil |= proven;
	layout->finish_is_proven = true;
}

static const char *finish_reason(const struct output_layout *layout, const struct fields *fields,
				 const struct shapes *shapes)
{
	positions_t codes = shapes->codes & ~layout->not_finish & layout->seen_nil;

	if (!codes)
		return NULL;
	/* A stop comes with the id of the token that caused it, which can be small too. */
	if (!is_single(codes))
		return positions_with_value(fields, codes, FINISH_STOP) ?
			       finish_reasons[FINISH_STOP] :
			       "";

	size_t code = first_at(fields, codes).integer;

	return code < ARRAY_SIZE(finish_reasons) ? finish_reasons[code] : "other";
}

/*
 * Nothing tells one plain integer from another, so the cached tokens are read only if the output
 * ends exactly as in an old release. The endings are: cached; cached, NaNs; cached, experts, NaNs;
 * and cached, external, experts, NaNs. No reply could confirm the external count, so it is not
 * read.
 */
static void read_bare_count(const struct fields *fields, const struct shapes *shapes,
			    struct job_output_message *output)
{
	static const positions_t endings[] = { 0x1, 0x3, 0x5, 0xb };
	size_t extra = fields->count - BARE_CACHED_AT - 1;

	if (fields->count <= BARE_CACHED_AT || extra >= ARRAY_SIZE(endings) ||
	    shapes->integers >> (BARE_EVENTS_AT + 1) !=
		    endings[extra] << (BARE_CACHED_AT - BARE_EVENTS_AT - 1) ||
	    shapes->events & ~bit(BARE_EVENTS_AT) ||
	    (extra && fields->at[fields->count - 1].integer))
		return;
	output->cached_tokens = shape_count(fields->at[BARE_CACHED_AT]);
}

bool vllm_read_output(struct output_layout *layout, struct lru_map *remembered,
		      const struct fields *fields, struct job_output_message *output)
{
	*output = (struct job_output_message){ .prompt_tokens = UNKNOWN,
					       .cached_tokens = UNKNOWN,
					       .external_cached_tokens = UNKNOWN };

	struct shapes shapes = find_shapes(fields, output);

	layout->not_id |= ~shapes.strings;
	layout->not_finish |= ~(shapes.nils | shapes.codes);
	layout->seen_nil |= shapes.nils;
	output->tokens = count_tokens(layout, fields, &shapes);
	if (!~layout->not_id || !~layout->not_finish || !known(output->tokens) ||
	    (shapes.events && !is_single(shapes.events)))
		return false;

	struct job_progress *progress = find_id(layout, remembered, fields, output);

	if (progress && !layout->finish_is_proven)
		learn_finish(layout, fields, &shapes, progress, output->tokens);
	output->finish_reason = finish_reason(layout, fields, &shapes);
	if (!known(output->cached_tokens))
		read_bare_count(fields, &shapes, output);
	return true;
}
