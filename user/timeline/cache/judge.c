/* Compares what the engine had cached with what the history says it could have had. */
#include "timeline/cache/judge.h"

#include <math.h>

/* A body with more bytes than this for each prompt token is mostly not prompt. */
#define MOST_BYTES_PER_TOKEN 12
/* With more tokens than this for each byte, most of the prompt is not in the body. */
#define MOST_TOKENS_PER_BYTE 2
/* A chat template adds tokens that no body shows, at the start and at the end. */
#define TEMPLATE_TOKENS 48
/* A distance is only roughly known, so one that is this share of the cache's size can evict. */
#define EVICTING_SHARE 0.75
/* Two sizes agree if the smaller is this share of the larger. */
#define SAME_SIZE 0.85
/* A prompt otherwise repeats an earlier one if they have this share of the rest in common. */
#define ALIKE_SHARE 0.7
#define USUAL_BLOCK_TOKENS 16
#define OLD_LEAST_MISSED_TOKENS 256

_Static_assert(MAX_REUSES == MAX_STRETCHES_OF_PROMPT, "each stretch may be a reuse");

struct judge {
	const struct cache_history *history;
	const struct judged_prompt *judged;
	const struct past_prompt *prompt;
	struct past_prompt *parent; /* or NULL */
	struct cache_habits *habits;
	bool is_body;
	double scale; /* tokens for each position */
	int32_t tokens, cached, block;
	struct cache_miss miss;
};

/* A position in tokens, and by how many that may be too high. */
struct place {
	int32_t token, error;
};

static int32_t to_tokens(const struct judge *judge, int64_t amount)
{
	return (int32_t)MIN((double)amount * judge->scale + 0.5, INT32_MAX / 2);
}

/* Whether the engine's counts can be laid along what was compared. */
static bool stands_for(const struct past_prompt *prompt, int64_t tokens)
{
	int64_t length = prompt->match.length;

	if (!past_prompt_is_body(prompt))
		return tokens == length;
	return prompt->match.is_partial != 1 && length / MOST_BYTES_PER_TOKEN <= tokens &&
	       tokens <= MOST_TOKENS_PER_BYTE * (length + TEMPLATE_TOKENS);
}

/*
 * Text has more tokens for each byte in some parts than in others. So a position in a body is
 * counted from the nearest place whose tokens are known: the start, the prompt's end, or its
 * parent's end.
 */
static struct place place_of(const struct judge *judge, int64_t position)
{
	const struct past_prompt *parent = judge->parent, *nearest = judge->prompt;

	if (!judge->is_body)
		return (struct place){ (int32_t)MIN(position, judge->tokens - 1) };
	if (parent && known(parent->prompt_tokens) && stands_for(parent, parent->prompt_tokens) &&
	    position <= judge->prompt->match.shared && parent->match.length < nearest->match.length)
		nearest = parent;

	double tokens = nearest == parent ? (double)parent->prompt_tokens : judge->tokens;
	double token =
		MIN(tokens * (double)position / (double)nearest->match.length, judge->tokens - 1);

	return (struct place){ (int32_t)lround(token),
			       (int32_t)MIN(token / 2, 2 * (tokens - token)) + TEMPLATE_TOKENS };
}

static bool are_close(int64_t one, int64_t other)
{
	return (double)MIN(one, other) >= SAME_SIZE * (double)MAX(one, other);
}

/* In the unit of the prompts, as the options or the steps give it; or 0. */
static int64_t stated_size(const struct judge *judge)
{
	int64_t blocks = limit_or(judge->judged->limits, LIMIT_BLOCKS, 1);
	int64_t given = judge->is_body ? 0 : (blocks - 1) * judge->block,
		sampled = judge->prompt->cache->sampled_size;

	/* A block of some models holds fewer tokens than its size says. */
	return sampled && !are_close(given, sampled) ? sampled : given;
}

/* Failing that, the size lies between the farthest hit and the nearest eviction. */
static int64_t cache_size(const struct judge *judge)
{
	int64_t hit = judge->habits->farthest_hit, evicted = judge->habits->nearest_eviction;

	return stated_size(judge) ?: are_close(hit, evicted) ? (hit + evicted) / 2 : 0;
}

/* `kept` is how much of the stretch was cached. */
static bool could_be_evicted(const struct judge *judge, const struct prompt_stretch *stretch,
			     struct place from, int64_t kept)
{
	int64_t least_size = stated_size(judge);

	if (stretch->distance <= stretch->own_part)
		return false;
	if (!least_size && judge->habits->missed_sure_hit)
		return false;
	/* A template that rewrites a turn also cuts a stretch short, and no body shows that. */
	if (judge->is_body && judge->cached > from.token + from.token / 2 + 2 * TEMPLATE_TOKENS)
		return false;
	if (judge->judged->caches_by_slot)
		return true;
	least_size =
		least_size ?: MAX(judge->habits->farthest_hit, judge->prompt->cache->most_held);
	return (double)(stretch->distance + kept) >= EVICTING_SHARE * (double)least_size;
}

/* Requests that start together get their tokens in any order, but by now their starts are known. */
static enum miss_kind judge_unsettled(const struct judge *judge,
				      const struct prompt_stretch *stretch)
{
	const struct past_prompt *prompt = judge->prompt;
	const struct prefix *node = prompt->last_node;

	while (node->from >= stretch->until)
		node = node->parent;

	const struct past_prompt *sender = cache_history_find(judge->history, node->first_prompt),
				 *first = cache_history_find(
					 judge->history,
					 prefix_holding(node, prompt->cache)->first_user);

	if (first == prompt)
		return sender && (sender->cache || sender->has_ended) ? MISS_COLD : MISS_UNKNOWN;
	return first && first->first_token_ns > prompt->started_ns ? MISS_IN_FLIGHT : MISS_UNKNOWN;
}

static enum miss_kind judge_stretch(const struct judge *judge, const struct prompt_stretch *stretch,
				    struct place from, int64_t kept)
{
	switch (stretch->state) {
	case STRETCH_IDLE:
		return could_be_evicted(judge, stretch, from, kept) ? MISS_EVICTED :
								      MISS_UNEXPLAINED;
	case STRETCH_RESET:
		return MISS_EVICTED;
	case STRETCH_IN_USE:
		return judge->judged->caches_by_slot ? MISS_IN_FLIGHT : MISS_UNEXPLAINED;
	case STRETCH_COMPUTING:
		return MISS_IN_FLIGHT;
	case STRETCH_ELSEWHERE:
		return MISS_OTHER_RANK;
	default:
		return judge_unsettled(judge, stretch);
	}
}

/* The evictors are the requests that started on this cache since the stretch's last user did. */
static void find_evictors(struct judge *judge, const struct prompt_stretch *stretch)
{
	const struct past_prompt *prompt = judge->prompt;
	const struct past_prompt *user = cache_history_find(judge->history, stretch->other);
	struct cache_miss *miss = &judge->miss;

	miss->was_reset = stretch->state == STRETCH_RESET;
	if (miss->was_reset || !user || judge->judged->is_glance)
		return;

	struct ring_item largest =
		prompt_ring_total(&prompt->cache->starts, user->start, prompt->start - 1).largest;
	const struct past_prompt *evictor = cache_history_find(judge->history, largest.prompt);

	miss->evicting_tokens = to_tokens(judge, stretch->distance - stretch->own_part);
	miss->evictors = (int32_t)MAX(prompt->start - 1 - user->start, 0);
	miss->largest_evictor = evictor ? evictor->exchange : 0;
	miss->largest_evictor_tokens = evictor ? largest.amount : 0;
}

/* Takes the first stretch that was not all cached, and what it shows of the cache. */
static void learn_from_miss(struct judge *judge, const struct prompt_stretch *stretch,
			    enum miss_kind kind, int64_t kept)
{
	struct cache_habits *habits = judge->habits;
	int64_t distance = stretch->distance + kept;

	if (kind == MISS_EVICTED)
		find_evictors(judge, stretch);
	if (kind == MISS_EVICTED && stretch->state == STRETCH_IDLE)
		habits->nearest_eviction = MIN(habits->nearest_eviction ?: distance, distance);
	habits->missed_sure_hit |= kind == MISS_UNEXPLAINED && judge->cached < TEMPLATE_TOKENS;
}

static void learn_from_hit(struct judge *judge, const struct prompt_stretch *stretch, int64_t kept)
{
	struct cache_habits *habits = judge->habits;

	if (to_tokens(judge, kept) < 2 * TEMPLATE_TOKENS)
		return;
	habits->missed_sure_hit = false;
	if (stretch->state == STRETCH_IDLE && !judge->judged->has_external_tokens)
		habits->farthest_hit = MAX(habits->farthest_hit, stretch->distance + kept);
}

/*
 * The next turn of a chat holds the reply to the last, which the engine has cached but no earlier
 * prompt had. Whether clients send replies back as they were is learnt from the turns that hit.
 */
static int32_t reusable_reply_tokens(const struct judge *judge, int32_t shared)
{
	struct past_prompt *parent = judge->parent;
	struct cache_habits *habits = judge->habits;

	if (judge->is_body || !parent || shared < parent->match.length)
		return 0;

	int64_t offered = MAX(MIN(parent->output_tokens, judge->tokens - shared) - 1, 0),
		reused = 0;

	if (judge->cached > shared - judge->block) {
		reused = MIN(MAX(judge->cached - shared, 0), offered);
		habits->offered_reply_tokens += MAX(offered - judge->block / 2, reused);
		habits->reused_reply_tokens += reused;
	} else if (habits->offered_reply_tokens) {
		reused = offered * habits->reused_reply_tokens / habits->offered_reply_tokens;
	}
	if (!judge->judged->is_glance)
		cache_history_reuse_reply(parent, reused);
	return (int32_t)reused;
}

/* Sorts the tokens of the shared prefix. Returns how many tokens are now accounted for. */
static int32_t judge_prefix(struct judge *judge)
{
	const struct past_prompt *prompt = judge->prompt;
	struct cache_miss *miss = &judge->miss;
	enum miss_kind first = MISS_NONE;
	struct place from = {};
	int32_t done = judge->cached;
	size_t reuse_count = 0;

	for (size_t i = 0; i < prompt->stretch_count; i++) {
		const struct prompt_stretch *stretch = &prompt->stretches[i];
		struct place until = place_of(judge, stretch->until);

		if (i + 1 == prompt->stretch_count)
			until.token += reusable_reply_tokens(judge, until.token);
		until.token = MAX(until.token - until.token % judge->block, from.token);

		int32_t kept_tokens = MAX(MIN(judge->cached, until.token) - from.token, 0);
		int64_t kept = (int64_t)(kept_tokens / judge->scale);
		enum miss_kind kind = MISS_NONE;

		learn_from_hit(judge, stretch, kept);
		if (until.token > done &&
		    until.token - judge->cached >= MAX(until.error, LEAST_MISSED_TOKENS)) {
			kind = judge_stretch(judge, stretch, from, kept);
			/* What follows a miss cannot hit, whatever its own state. */
			kind = first && (kind == MISS_UNEXPLAINED || first == MISS_UNEXPLAINED) ?
				       first :
				       kind;
			if (!first)
				learn_from_miss(judge, stretch, first = kind, kept);
			miss->tokens[kind] += until.token - done;
			done = until.token;
		}
		if (!kind && !first)
			until.token = MAX(MIN(until.token, judge->cached), from.token);
		if (reuse_count == i && (!kind || (kind == MISS_EVICTED && !miss->was_reset)))
			miss->reuses[reuse_count++] =
				(struct reuse){ MAX(until.token, 1),
						to_tokens(judge, stretch->distance) };
		from = until;
	}
	return done;
}

/* The positions after the shared prefix that a client could have made a part of it. */
static int64_t diverged_amount(const struct judge *judge)
{
	const struct prompt_match *match = &judge->prompt->match;
	const struct past_prompt *like = cache_history_find(judge->history, match->like);
	int64_t rest =
		MIN(match->length, like ? like->match.length : match->length) - match->shared;
	int64_t together = match->steady + match->alike;

	/* Passages that recur in no steady way, as documents from a pool do, are not counted. */
	return rest > 0 && (double)together >= ALIKE_SHARE * (double)rest ? match->repeated :
									    match->steady;
}

/* Sorts the tokens after the shared prefix. */
static void judge_rest(struct judge *judge, int32_t done)
{
	const struct prompt_match *match = &judge->prompt->match;
	struct cache_miss *miss = &judge->miss;
	int32_t rest = judge->tokens - done, surplus = MAX(judge->cached - miss->shared, 0);
	int32_t repeated = MIN(MAX(to_tokens(judge, match->repeated) - surplus, 0), rest);
	int32_t diverged = MIN(to_tokens(judge, diverged_amount(judge)) - surplus, repeated);

	if (diverged >= 2 * LEAST_MISSED_TOKENS)
		miss->tokens[MISS_DIVERGED] = diverged;
	if (repeated - miss->tokens[MISS_DIVERGED] >= 2 * LEAST_MISSED_TOKENS)
		miss->tokens[MISS_UNKNOWN] += repeated - miss->tokens[MISS_DIVERGED];
	else
		repeated = miss->tokens[MISS_DIVERGED];
	miss->tokens[MISS_COLD] += rest - repeated;
}

/* With no cache, nothing else matters. A cache that has never had a sure hit is taken to be off. */
static void check_if_disabled(struct judge *judge)
{
	struct cache_miss *miss = &judge->miss;
	int32_t avoidable = cache_miss_avoidable_tokens(miss);
	bool seems_on = judge->habits->has_hit || !judge->habits->missed_sure_hit;

	miss->was_declined = judge->prompt->match.skips_cache == 1;
	if (judge->cached || (!miss->was_declined &&
			      limit_or(judge->judged->limits, LIMIT_PREFIX_CACHING, seems_on)))
		return;
	for (enum miss_kind kind = 0; kind < MISS_KINDS; kind++)
		miss->tokens[kind] = miss_is_avoidable(kind) ? 0 : miss->tokens[kind];
	miss->tokens[MISS_DISABLED] = avoidable;
	for (size_t i = 0; i < MAX_REUSES; i++)
		miss->reuses[i] = (struct reuse){};
}

static bool has_counts(const struct judged_prompt *judged)
{
	return judged->cached_tokens >= 0 && judged->prompt_tokens >= judged->cached_tokens &&
	       judged->prompt_tokens > 0 && judged->prompt_tokens <= MOST_PROMPT_TOKENS;
}

/* The engine's own count is the better figure, unless it lacked the prefix too. */
static int32_t shared_tokens(const struct judge *judge)
{
	struct place place = place_of(judge, judge->prompt->match.shared);

	return judge->cached && judge->cached >= place.token - place.error ? judge->cached :
									     place.token;
}

struct cache_miss cache_judge(struct cache_history *history, const struct judged_prompt *judged)
{
	const struct past_prompt *prompt = cache_history_find(history, judged->number);
	int64_t tokens = judged->prompt_tokens;

	if (!prompt || !prompt->cache || !has_counts(judged) || !stands_for(prompt, tokens))
		return (struct cache_miss){};

	struct cache_habits unchanged = prompt->cache->habits;
	struct judge judge = {
		.history = history,
		.judged = judged,
		.prompt = prompt,
		.parent = cache_history_find(history, prompt->match.parent),
		/* A request that declines the cache shows nothing of it. */
		.habits = prompt->match.skips_cache == 1 || judged->is_glance ?
				  &unchanged :
				  &prompt->cache->habits,
		.is_body = past_prompt_is_body(prompt),
		.scale = (double)tokens / (double)prompt->match.length,
		.tokens = (int32_t)tokens,
		.cached = (int32_t)judged->cached_tokens,
	};
	struct cache_miss *miss = &judge.miss;

	judge.block = limit_or(judged->limits, LIMIT_BLOCK_TOKENS,
			       judge.is_body ? 1 : USUAL_BLOCK_TOKENS);
	judge.habits->has_hit |= judge.cached > 0;
	*miss = (struct cache_miss){
		.cached = judge.cached,
		.shared = place_of(&judge, prompt->match.shared).token,
		.number = prompt->match.number,
		.parent = prompt->match.parent,
		.is_compared = true,
		.is_estimate = judge.is_body,
		.has_new_salt = prompt->match.has_new_salt == 1,
	};
	judge_rest(&judge, judge_prefix(&judge));
	check_if_disabled(&judge);
	miss->cache_tokens = to_tokens(&judge, cache_size(&judge));
	miss->shared = shared_tokens(&judge);
	miss->largest = cache_miss_largest(miss);
	return *miss;
}

struct cache_miss cache_judge_repeat(const struct judged_prompt *judged, int64_t repeated_bytes,
				     int64_t bytes)
{
	int64_t tokens = judged->prompt_tokens;

	if (!has_counts(judged) || bytes <= 0 || bytes / MOST_BYTES_PER_TOKEN > tokens)
		return (struct cache_miss){};

	struct cache_miss miss = {
		.cached = (int32_t)judged->cached_tokens,
		.shared = (int32_t)((double)tokens * (double)MIN(repeated_bytes, bytes) /
				    (double)bytes),
		.is_estimate = true,
	};

	if (miss.shared - miss.cached >= MAX(OLD_LEAST_MISSED_TOKENS, miss.shared / 2))
		miss.tokens[MISS_UNEXPLAINED] = miss.shared - miss.cached;
	miss.largest = cache_miss_largest(&miss);
	return miss;
}
