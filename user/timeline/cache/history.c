/* Follows each prompt from its arrival to its end, and measures reuse distances. */
#include "timeline/cache/history.h"

#include <stdlib.h>

#include "base/warm.h"

#define MOST_LENGTH (1 << 24)
/* A shorter stretch is not kept apart from the next. */
#define LEAST_STRETCH_TOKENS 24
/* A running request's last block is half empty, on average. With few tokens held, that matters. */
#define SPARE_TOKENS 8
#define LEAST_HELD_TOKENS 256
#define LEAST_USAGE_PPM 100

void cache_history_free(struct cache_history *history)
{
	for (size_t i = 0; history->prompts && i < MAX_PROMPTS; i++)
		prefixes_release(&history->prefixes, history->prompts[i].last_node);
	for (size_t i = 0; i < history->cache_count; i++)
		free(history->caches[i]);
	buffer_free(&history->prefixes.path);
	free(history->prompts);
}

static int64_t within(int64_t value, int64_t most)
{
	return MIN(MAX(value, 0), most);
}

int64_t cache_history_add(struct cache_history *history, const struct prompt_match *match,
			  int64_t port)
{
	if (match->number <= 0 || match->length <= 0 || match->length > MOST_LENGTH)
		return 0;
	history->prompts = history->prompts ?: xzalloc(MAX_PROMPTS * sizeof(*history->prompts));

	const struct past_prompt *parent = cache_history_find(history, match->parent);
	struct past_prompt added = { .match = *match,
				     .port = port,
				     .prompt_tokens = known(port) ? UNKNOWN : match->length,
				     .cached_tokens = UNKNOWN };
	struct past_prompt *slot = &history->prompts[match->number % MAX_PROMPTS];

	added.match.shared = within(match->shared, parent ? parent->match.length : match->length);
	added.match.shared = MIN(added.match.shared, match->length);
	added.match.repeated = within(match->repeated, match->length - added.match.shared);
	added.match.steady = within(match->steady, added.match.repeated);
	added.match.alike = within(match->alike, added.match.repeated - added.match.steady);
	added.last_node =
		prefixes_add(&history->prefixes, parent ? parent->last_node : NULL,
			     (int32_t)added.match.shared, (int32_t)match->length, match->number);
	cache_history_end(history, slot->match.number);
	prefixes_release(&history->prefixes, slot->last_node);
	*slot = added;
	return match->number;
}

void cache_history_reset(struct cache_history *history, int64_t time_ns)
{
	history->reset_ns = time_ns;
}

/* The engine's count is better than a body's bytes, which may be those of an image. */
static int32_t added_tokens(const struct past_prompt *prompt)
{
	int64_t tokens = known(prompt->prompt_tokens) ? prompt->prompt_tokens :
							prompt->match.length / BYTES_PER_TOKEN;

	return prompt->exchange ? (int32_t)MAX(tokens - MAX(prompt->cached_tokens, 0), 0) : 0;
}

void cache_history_describe(struct cache_history *history, int64_t number, int64_t exchange,
			    int64_t prompt_tokens, int64_t cached_tokens)
{
	struct past_prompt *prompt = cache_history_find(history, number);

	if (!prompt)
		return;
	prompt->exchange = exchange;
	if (prompt_tokens > 0)
		prompt->prompt_tokens = MIN(prompt_tokens, MOST_LENGTH);
	if (cached_tokens >= 0)
		prompt->cached_tokens = cached_tokens;
	if (prompt->cache)
		prompt_ring_set(&prompt->cache->starts, prompt->start, added_tokens(prompt));
}

static struct cache *find_cache(const struct cache_history *history, int64_t port, int64_t rank)
{
	for (size_t i = 0; i < history->cache_count; i++)
		if (history->caches[i]->port == port && history->caches[i]->rank == MAX(rank, 0))
			return history->caches[i];
	return NULL;
}

static struct cache *find_or_add_cache(struct cache_history *history, int64_t port, int64_t rank)
{
	struct cache *cache = find_cache(history, port, rank);

	if (cache || history->cache_count == MAX_CACHES)
		return cache;
	cache = history->caches[history->cache_count++] = xzalloc(sizeof(*cache));
	cache->port = port;
	cache->rank = MAX(rank, 0);
	return cache;
}

static int64_t median_size(const struct cache *cache)
{
	int64_t sorted[SIZE_SAMPLES], count = MIN(cache->size_sample_count, SIZE_SAMPLES);

	for (int64_t i = 0; i < count; i++) {
		int64_t at = i;

		for (; at && sorted[at - 1] > cache->size_samples[i]; at--)
			sorted[at] = sorted[at - 1];
		sorted[at] = cache->size_samples[i];
	}
	return count ? sorted[count / 2] : 0;
}

/* Only a step in which no request began or ended surely holds what the history says. */
void cache_history_take_step(struct cache_history *history, const struct event *step)
{
	struct cache *cache = find_cache(history, UNKNOWN, step->step.rank);

	if (!cache || cache->users != step->step.running || cache->users != step->step.outputs ||
	    cache->held < LEAST_HELD_TOKENS || step->step.kv_usage_ppm < LEAST_USAGE_PPM)
		return;
	cache->size_samples[cache->size_sample_count++ % SIZE_SAMPLES] =
		(cache->held + cache->users * SPARE_TOKENS) * 1000000 / step->step.kv_usage_ppm;
	if (cache->size_sample_count < SIZE_SAMPLES || cache->size_sample_count % SIZE_SAMPLES == 0)
		cache->sampled_size = median_size(cache);
}

static void reduce_release(struct cache *cache, int64_t release, int64_t amount)
{
	prompt_ring_set(&cache->releases, release,
			prompt_ring_get(&cache->releases, release).amount - (int32_t)amount);
}

/* Sums the releases from the newest back. Nodes nearer to a root were released no earlier. */
struct distances {
	const struct cache *cache;
	int64_t release, sum;	/* sum is of those after `release`, and of what is in use */
	int32_t first_position; /* that `release` has of this prompt */
};

static void move_to_release(struct distances *distances, int64_t release, int32_t position)
{
	if (release < distances->release || distances->first_position < 0)
		distances->first_position = position;
	distances->sum +=
		prompt_ring_total(&distances->cache->releases, release, distances->release).sum;
	distances->release = MIN(release, distances->release);
}

static bool started_before(const struct past_prompt *one, const struct past_prompt *other)
{
	return one->started_ns != other->started_ns ? one->started_ns < other->started_ns :
						      one->match.number < other->match.number;
}

static bool started_after(const struct holding *holding, const struct past_prompt *prompt)
{
	return holding->taken_ns != prompt->started_ns ? holding->taken_ns > prompt->started_ns :
							 holding->taker > prompt->match.number;
}

static struct prompt_stretch describe_node(const struct cache_history *history,
					   const struct past_prompt *prompt,
					   const struct prefix *node, struct distances *distances)
{
	const struct holding *holding = prefix_holding(node, prompt->cache);
	struct prompt_stretch stretch = { node->until };

	if (!holding && node->holdings) {
		stretch.state = STRETCH_ELSEWHERE;
	} else if (!holding || started_after(holding, prompt)) {
		stretch.state = STRETCH_UNSETTLED;
	} else if (holding->users || holding->released_ns > prompt->started_ns) {
		stretch.state = holding->computed_ns > prompt->started_ns ? STRETCH_COMPUTING :
									    STRETCH_IN_USE;
	} else {
		move_to_release(distances, holding->release, node->from);
		stretch.state = history->reset_ns > holding->released_ns &&
						history->reset_ns < prompt->first_token_ns ?
					STRETCH_RESET :
					STRETCH_IDLE;
		stretch.own_part = node->from - distances->first_position;
		stretch.distance = distances->sum + stretch.own_part;
		stretch.other = prompt_ring_get(&prompt->cache->releases, holding->release).prompt;
	}
	return stretch;
}

/* Where stretches have to be merged, the later one's state counts, since it is the first to go. */
static void add_stretch(struct past_prompt *prompt, struct prompt_stretch stretch, int32_t from)
{
	size_t count = prompt->stretch_count;
	struct prompt_stretch *last = &prompt->stretches[count ? count - 1 : 0];
	int32_t length = count ? from - (count > 1 ? last[-1].until : 0) : 0;
	int32_t least = LEAST_STRETCH_TOKENS * (past_prompt_is_body(prompt) ? BYTES_PER_TOKEN : 1);

	if (count && last->state == stretch.state && last->other == stretch.other) {
		last->until = stretch.until;
	} else if (count && (length < least || count == MAX_STRETCHES_OF_PROMPT)) {
		stretch.distance = MAX(stretch.distance - length, 0);
		stretch.own_part -= length;
		*last = stretch;
	} else {
		prompt->stretches[prompt->stretch_count++] = stretch;
	}
}

/* True if no request that started earlier can have had the node. */
static bool is_new(const struct past_prompt *prompt, const struct prefix *node)
{
	const struct holding *holding = prefix_holding(node, prompt->cache);

	return node->first_prompt == prompt->match.number &&
	       (!holding || started_after(holding, prompt));
}

static void take_up(struct cache_history *history, const struct past_prompt *prompt,
		    struct prefix *node)
{
	struct cache *cache = prompt->cache;
	struct holding *holding = prefix_holding(node, cache) ?:
					  prefixes_add_holding(&history->prefixes, node,
							       (struct holding){ .cache = cache });
	const struct past_prompt *first = cache_history_find(history, holding->first_user);

	if (!holding->first_user || (first && started_before(prompt, first)))
		holding->first_user = prompt->match.number;
	if (holding->users++)
		return;
	reduce_release(cache, holding->release, node->until - node->from);
	cache->held += node->until - node->from;
	holding->taker = prompt->match.number;
	holding->taken_ns = prompt->started_ns;
	holding->computed_ns = prompt->first_token_ns;
}

void cache_history_start(struct cache_history *history, int64_t number, struct cache_start start)
{
	struct past_prompt *prompt = cache_history_find(history, number);

	if (!prompt || prompt->cache || prompt->has_ended ||
	    !(prompt->cache = find_or_add_cache(history, prompt->port, start.rank)))
		return;

	struct cache *cache = prompt->cache;
	const struct buffer *path = prefixes_path(&history->prefixes, prompt->last_node);
	struct distances distances = { cache, cache->releases.count, cache->held, -1 };

	prompt->started_ns = start.started_ns;
	prompt->first_token_ns = prompt->last_ns = start.first_token_ns;
	prompt->cached_tokens = start.cached_tokens;
	if (!known(prompt->prompt_tokens) && start.prompt_tokens > 0)
		prompt->prompt_tokens = MIN(start.prompt_tokens, MOST_LENGTH);
	FOR_EACH_ITEM (struct prefix *const, node, path) {
		if (is_new(prompt, *node))
			break;
		add_stretch(prompt, describe_node(history, prompt, *node, &distances),
			    (*node)->from);
	}
	FOR_EACH_ITEM (struct prefix *const, node, path)
		take_up(history, prompt, *node);
	prompt->start = prompt_ring_add(
		&cache->starts, (struct ring_item){ added_tokens(prompt), (uint32_t)number });
	cache->users++;
	cache->most_held = MAX(cache->most_held, cache->held);
}

static int64_t output_amount(const struct past_prompt *prompt)
{
	return prompt->output_tokens * (past_prompt_is_body(prompt) ? BYTES_PER_TOKEN : 1);
}

void cache_history_add_output(struct cache_history *history, int64_t number, int64_t tokens,
			      int64_t time_ns)
{
	struct past_prompt *prompt = cache_history_find(history, number);

	if (!prompt || !prompt->cache || prompt->has_ended)
		return;
	warm_use(prompt, sizeof(*prompt));
	prompt->cache->held -= output_amount(prompt);
	prompt->output_tokens += within(tokens, MOST_LENGTH - prompt->output_tokens);
	prompt->cache->held += output_amount(prompt);
	prompt->last_ns = MAX(prompt->last_ns, time_ns);
}

void cache_history_end(struct cache_history *history, int64_t number)
{
	struct past_prompt *prompt = cache_history_find(history, number);
	struct cache *cache = prompt && !prompt->has_ended ? prompt->cache : NULL;

	if (prompt)
		prompt->has_ended = true;
	if (!cache)
		return;

	int64_t amount = output_amount(prompt);

	prompt->release = cache->releases.count + 1;
	for (const struct prefix *node = prompt->last_node; node; node = node->parent) {
		struct holding *holding = prefix_holding(node, cache);

		holding->released_ns = MAX(holding->released_ns, prompt->last_ns);
		if (--holding->users)
			continue;
		holding->release = prompt->release;
		amount += node->until - node->from;
	}
	prompt_ring_add(&cache->releases, (struct ring_item){ (int32_t)amount, (uint32_t)number });
	cache->held -= amount;
	cache->users--;
}

void cache_history_reuse_reply(struct past_prompt *prompt, int64_t tokens)
{
	if (!prompt->release)
		return;
	tokens = within(tokens, prompt->output_tokens);
	prompt->output_tokens -= tokens;
	reduce_release(prompt->cache, prompt->release, tokens);
}
