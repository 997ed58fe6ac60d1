/* Why the cache missed: against a plain LRU cache of blocks, and for hand-made events. */
#include <math.h>

#include "diagnose/wording.h"
#include "tests/unit/rig_events.h"
#include "timeline/cache/waits.h"
#include "wire/prompt/index.h"

#define BLOCK 16
#define REQUESTS 400
#define LONGEST 2048
#define MOST_BLOCKS 4096

/* The reference: whole blocks, each named by all that precedes it, the most recent last. */
struct block_cache {
	uint64_t blocks[MOST_BLOCKS + LONGEST / BLOCK];
	size_t count, capacity;
};

static bool take_out(struct block_cache *cache, uint64_t block)
{
	for (size_t i = 0; i < cache->count; i++) {
		if (cache->blocks[i] != block)
			continue;
		memmove(&cache->blocks[i], &cache->blocks[i + 1],
			(--cache->count - i) * sizeof(block));
		return true;
	}
	return false;
}

static int32_t serve(struct block_cache *cache, const uint32_t *tokens, size_t length)
{
	uint64_t names[LONGEST / BLOCK] = {}, name = 0;
	size_t count = length / BLOCK, hits = 0;

	for (size_t i = 0; i < count * BLOCK; i++)
		names[i / BLOCK] = name = name * 1000003 + tokens[i] + 1;
	for (size_t i = 0; i < count; i++)
		hits += take_out(cache, names[i]) && hits == i;
	while (count)
		cache->blocks[cache->count++] = names[--count];
	while (cache->count > cache->capacity)
		take_out(cache, cache->blocks[0]);
	return (int32_t)(MIN(hits, (length - 1) / BLOCK) * BLOCK);
}

static size_t append_text(uint32_t *tokens, size_t at, size_t count, long name)
{
	unsigned short random[3] = { (unsigned short)name, (unsigned short)(name >> 16), 9 };

	while (count--)
		tokens[at++] = (uint32_t)nrand48(random) % 150000;
	return at;
}

/* One of three system prompts, one of its documents, and a new question. */
static size_t make_prompt(uint32_t *tokens, unsigned short random[3], int number, long *document)
{
	*document = (long)(60 * pow(erand48(random), 2));

	size_t length = append_text(tokens, 0, 150 + 100 * (*document % 3), 100 + *document % 3);

	length = append_text(tokens, length, 300 + *document * 397 % 1200, *document);
	return append_text(tokens, length, 40 + number % 50, 1000 + number);
}

TEST(reasons_and_the_hits_of_other_sizes_agree_with_an_lru_cache)
{
	static struct block_cache caches[3];
	struct prompt_index *index = prompt_index_new(1);
	struct cache_history history = {};
	struct limits limits = {};
	unsigned short random[3] = { 1 };
	int64_t all = 0, real[3] = {}, predicted[3] = {}, evictions = 0, size = 0;
	bool was_sent[60] = {};

	for (int i = 0; i < 3; i++)
		caches[i] = (struct block_cache){ .capacity = 400 << i };
	for (int number = 1; number <= REQUESTS; number++) {
		uint32_t tokens[LONGEST];
		long document;
		int32_t length = (int32_t)make_prompt(tokens, random, number, &document), cached[3];
		struct prompt_match match = prompt_index_add(
			index, &(struct seen_prompt){ { (const char *)tokens, (size_t)length * 4 },
						      true });

		for (int i = 0; i < 3; i++)
			real[i] += cached[i] = serve(&caches[i], tokens, (size_t)length);
		cache_history_add(&history, &match, UNKNOWN);
		cache_history_start(
			&history, number,
			(struct cache_start){ 0, AT(number), AT(number) + 1, cached[1] });
		cache_history_end(&history, number);

		struct cache_miss miss =
			cache_judge(&history, &(struct judged_prompt){ number, length, cached[1],
								       .limits = &limits });
		int32_t unseen = length - cached[1] - (40 + number % 50);

		if (was_sent[document])
			assert_true(abs(miss.tokens[MISS_EVICTED] - unseen) < 3 * BLOCK);
		else
			assert_true(miss.tokens[MISS_COLD] >= 300);
		assert_int_equal(cache_miss_avoidable_tokens(&miss), miss.tokens[MISS_EVICTED]);
		for (int i = 0; i < 3; i++)
			predicted[i] += reuses_cached_tokens(miss.reuses, cached[1],
							     (double)caches[i].capacity * BLOCK);
		was_sent[document] = true;
		evictions += miss.tokens[MISS_EVICTED] > 0;
		size = miss.cache_tokens;
		all += length;
	}
	assert_true(evictions > REQUESTS / 4 && real[2] - real[0] > all / 4);
	assert_in_range(size, 800 * BLOCK * 0.97, 800 * BLOCK * 1.03);
	for (int i = 0; i < 3; i++)
		assert_true(llabs(predicted[i] - real[i]) < all / 100);
	cache_history_free(&history);
	prompt_index_free(index);
}

TEST(the_tree_of_prefixes_stays_within_its_limits_in_an_endless_conversation)
{
	struct cache_history history = {};

	for (int64_t number = 1; number <= 3 * MAX_PREFIX_DEPTH; number++) {
		cache_history_add(&history,
				  &(struct prompt_match){ number, 10 * number, number - 1,
							  10 * (number - 1) },
				  UNKNOWN);
		assert_true(prefixes_path(&history.prefixes,
					  cache_history_find(&history, number)->last_node)
				    ->size <= (MAX_PREFIX_DEPTH + 1) * sizeof(void *));
	}
	for (int64_t number = 10000; number < 10000 + 2 * MAX_PROMPTS; number++)
		cache_history_add(&history, &(struct prompt_match){ number, 10 }, UNKNOWN);
	assert_int_equal(history.prefixes.items, MAX_PROMPTS);
	cache_history_free(&history);
}

TEST(a_rings_totals_are_those_of_its_items_after_changes_and_after_it_wraps)
{
	static struct prompt_ring ring;
	static int32_t amounts[3 * RING_SLOTS];
	const int64_t kept = RING_SLOTS - RING_GROUP_ITEMS;
	unsigned short random[3] = { 5 };

	for (int64_t number = 1; number < (int64_t)ARRAY_SIZE(amounts); number++) {
		int64_t back = nrand48(random) % (number % 2 ? 200 : RING_SLOTS + 200);
		int64_t changed = MAX(number - back, 1);

		amounts[number] = (int32_t)(nrand48(random) % 5000);
		assert_int_equal(prompt_ring_add(&ring, (struct ring_item){ amounts[number],
									    (uint32_t)number }),
				 number);
		amounts[changed] = (int32_t)(nrand48(random) % 6000);
		prompt_ring_set(&ring, changed, amounts[changed]);
		if (number % 61)
			continue;

		int64_t after = nrand48(random) % number,
			last = after + nrand48(random) % (number - after + 1);
		struct ring_group total = prompt_ring_total(&ring, after, last);
		int64_t sum = 0, largest = 0;

		for (int64_t each = MAX(after, number - kept) + 1; each <= last; each++) {
			sum += amounts[each];
			largest = amounts[each] > amounts[largest] ? each : largest;
		}
		assert_int_equal(total.sum, sum);
		assert_int_equal(total.largest.prompt, largest);
	}
}

/* Adds a body's prompt, which is prefilled for 100 ms from that time. */
static void start_body(struct cache_history *history, struct prompt_match match, double ms,
		       int64_t tokens, int64_t cached)
{
	cache_history_add(history, &match, 80);
	cache_history_start(history, match.number,
			    (struct cache_start){ 0, AT(ms), AT(ms + 100), cached, tokens });
}

static struct judged_prompt judged_body(int64_t number, int64_t tokens, int64_t cached)
{
	static const struct limits limits;

	return (struct judged_prompt){ number, tokens, cached, .limits = &limits };
}

TEST(tokens_that_a_body_does_not_show_are_not_taken_for_a_miss_of_its_text)
{
	/* All the text is cached. Then comes an image by its URL, or a long prompt kept elsewhere.
	 */
	static const struct prompt_match second[] = { { 2, 8100, 1, 8050, .is_partial = 1 },
						      { 2, 100, 1, 100 } };

	for (size_t i = 0; i < ARRAY_SIZE(second); i++) {
		struct cache_history history = {};
		struct judged_prompt judged = judged_body(2, 3500, second[i].shared / 4);

		start_body(&history, (struct prompt_match){ 1, second[i].length }, 0, 3500, 0);
		cache_history_end(&history, 1);
		start_body(&history, second[i], 200, 3500, judged.cached_tokens);
		assert_false(cache_judge(&history, &judged).is_compared);
		cache_history_free(&history);
	}
}

TEST(an_evictor_is_as_large_as_its_tokens_and_not_as_its_body)
{
	static const int64_t bytes[] = { 8000, 900000, 20000 }, tokens[] = { 2000, 300, 5000 };
	struct cache_history history = {};
	struct judged_prompt judged = judged_body(4, 2000, 0);

	for (int64_t i = 0; i < 3; i++) {
		start_body(&history, (struct prompt_match){ i + 1, bytes[i] }, 200 * (double)i,
			   UNKNOWN, 0);
		cache_history_describe(&history, i + 1, 11 + i, tokens[i], 0);
		cache_history_end(&history, i + 1);
	}
	start_body(&history, (struct prompt_match){ 4, 8000, 1, 7990 }, 600, 2000, 0);

	struct cache_miss miss = cache_judge(&history, &judged);

	assert_int_equal(miss.largest_evictor, 13);
	assert_int_equal(miss.largest_evictor_tokens, 5000);
	cache_history_free(&history);
}

/* The fourth request waits for the second and the third, which both repeat the first. */
static int64_t wait_behind_us(int64_t cached, struct prompt_match third, int64_t third_cached)
{
	struct cache_history history = {};

	start_body(&history, (struct prompt_match){ 1, 8000 }, 0, 2000, 0);
	cache_history_end(&history, 1);
	start_body(&history, (struct prompt_match){ 2, 8000, 1, 7990 }, 200, UNKNOWN, cached);
	start_body(&history, third, 300, 2000, third_cached);
	start_body(&history, (struct prompt_match){ 4, 100 }, 400, 60, 0);

	struct miss_wait wait =
		cache_find_wait(&history, judged_body(4, 60, 0), 4, AT(200), MS(200));

	cache_history_free(&history);
	return wait.us;
}

TEST(a_wait_behind_hits_or_behind_an_image_is_not_put_down_to_misses)
{
	assert_int_equal(wait_behind_us(1995, (struct prompt_match){ 3, 8000, 2, 7990 }, 1995), 0);
	assert_in_range(
		wait_behind_us(0, (struct prompt_match){ 3, 8000, 2, 7990, .is_partial = 1 }, 0),
		98000, 100000);
}

struct played {
	double sent_ms, started_ms, first_ms;
	int64_t rank, cached;
	struct prompt_match match; /* its number and length have defaults */
};

/* Requests must be given in the order of their first tokens, which is that of their records. */
static void play(const struct played *requests, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct played *each = &requests[i];
		struct prompt_match match = each->match;
		char id[32], header[48];

		match.number = (int64_t)i + 1;
		match.length = match.length ?: 2000;
		snprintf(id, sizeof(id), "chatcmpl-r%zu", i);
		snprintf(header, sizeof(header), "X-Request-Id: r%zu\r\n", i);
		request(each->sent_ms, header);
		rig_event(each->sent_ms,
			  (struct event){ EVENT_SUBMIT, .submit = { id, NULL, match.length } });
		rig_event(each->sent_ms,
			  (struct event){ EVENT_JOB_PROMPT, .prompt = { id, match } });
		rig_event(
			each->first_ms,
			(struct event){ EVENT_STEP, .step = { each->rank, AT(each->first_ms), 1,
							      .scheduled_ns = UNKNOWN, UNKNOWN } });
		mark(each->first_ms, id, MARK_SCHEDULED, each->started_ms);
		rig_event(each->first_ms,
			  (struct event){ EVENT_OUTPUT,
					  .output = { id, "length", each->rank, AT(each->first_ms),
						      1, each->cached } });
		answer(each->first_ms + 1, id);
	}
	rig_finish(10000);
}

#define PLAY(...) \
	play((const struct played[]){ __VA_ARGS__ }, \
	     sizeof((const struct played[]){ __VA_ARGS__ }) / sizeof(struct played))
#define REPEAT_OF(first) .match = { .parent = (first), .shared = 1900 }

static void set_blocks(int64_t blocks)
{
	rig_event(0, (struct event){ EVENT_SETTING,
				     .setting = { "num-gpu-blocks-override", blocks } });
}

TEST(an_eviction_names_the_largest_request_since_and_needs_a_cache_that_it_could_fill)
{
	for (int is_roomy = 0; is_roomy < 2; is_roomy++) {
		start(SCHEDULING_SYNC);
		set_blocks(is_roomy ? 4000 : 400);
		PLAY({ 0, 1, 200 }, { 300, 301, 500, .match.length = 5000 }, { 600, 601, 800 },
		     { 900, 901, 1101, .cached = 96, REPEAT_OF(1) });
		assert_text(0, F_CACHE_MISS_REASON, "cold");
		assert_text(3, F_CAUSE, "cache_misses");
		if (is_roomy) {
			assert_unknown(3, F_CACHE_MISS_REASON);
			continue;
		}
		assert_text(3, F_CACHE_MISS_REASON, "evicted");
		assert_text(3, F_EVICTED_BY, rig.records[1].text[F_ID]);
		assert_number(3, F_CACHE_MISS_TOKENS, 1888 - 96);
		assert_in_range(rig.records[3].number[F_CACHE_MISS], 188000, 189000);
	}
}

TEST(a_repeat_that_nothing_can_have_displaced_shows_that_caching_is_off_unless_it_was_reset)
{
	for (int was_reset = 0; was_reset < 2; was_reset++) {
		start(SCHEDULING_SYNC);
		if (was_reset)
			rig_event(250, (struct event){ EVENT_CACHE_RESET });
		PLAY({ 0, 1, 200 }, { 300, 301, 500, REPEAT_OF(1) });
		assert_text(1, F_CACHE_MISS_REASON, was_reset ? "evicted" : "disabled");
		assert_unknown(1, F_EVICTED_BY);
	}
}

TEST(a_prefix_that_was_still_being_computed_is_in_flight_whichever_request_ends_first)
{
	start(SCHEDULING_SYNC);
	PLAY({ 0, 1, 400 }, { 10, 50, 450, .cached = 256, REPEAT_OF(1) });
	assert_text(0, F_CACHE_MISS_REASON, "cold");
	assert_text(1, F_CACHE_MISS_REASON, "in_flight");

	/* The second has less to compute after the prefix, and overtakes the first. */
	start(SCHEDULING_SYNC);
	PLAY({ 0, 1, 500, .match.length = 4000 }, { 10, 50, 450, .cached = 256, REPEAT_OF(1) });
	assert_text(0, F_CACHE_MISS_REASON, "in_flight");
	assert_text(1, F_CACHE_MISS_REASON, "cold");
}

TEST(a_prefix_that_is_on_another_rank_or_is_forgotten_gets_no_reason)
{
	start(SCHEDULING_SYNC);
	PLAY({ 0, 1, 200 }, { 300, 301, 500, .rank = 1, REPEAT_OF(1) },
	     { 600, 601, 800, REPEAT_OF(77) });
	assert_unknown(1, F_CACHE_MISS_REASON);
	assert_int_equal(rig.records[1].miss.largest, MISS_OTHER_RANK);
	assert_unknown(2, F_CACHE_MISS_REASON);
	assert_unknown(2, F_CAUSE);
}

TEST(passages_that_recur_from_many_prompts_are_no_divergence)
{
	start(SCHEDULING_SYNC);
	PLAY({ 0, 1, 200 },
	     { 300, 301, 500, .match = { .parent = 1, .shared = 7, 1900, .like = 1, 700 } },
	     { 600, 601, 800, .match = { .parent = 1, .shared = 7, 1900, .like = 1, 1800 } });
	assert_unknown(1, F_CACHE_MISS_REASON);
	assert_unknown(1, F_CAUSE);
	assert_text(2, F_CACHE_MISS_REASON, "diverged");
	assert_number(2, F_DIVERGED_AT_TOKEN, 7);
}

TEST(the_wait_behind_another_requests_miss_belongs_to_that_miss)
{
	start(SCHEDULING_SYNC);
	PLAY({ 0, 1, 200, .match.length = 4000 },
	     { 300, 301, 700, .match = { .length = 4000, 1, 7, 3900, 3900, 1 } },
	     { 310, 700, 720, .match.length = 100 });
	assert_text(2, F_CACHE_MISS_REASON, "cold");
	assert_text(2, F_CAUSE, "cache_misses");
	assert_int_equal(rig.blames[2].diverged_at_token, 7);
	assert_in_range(rig.blames[2].ns, MS(370), MS(390));
}

#define CHANGE_OF(first) .match = { .parent = (first), .shared = 7, 1900, 1900, (first) }

TEST(a_findings_advice_is_for_the_reason_that_cost_most_in_all)
{
	struct findings findings = {};
	struct cause_text text;

	start(SCHEDULING_SYNC);
	rig_event(250, (struct event){ EVENT_CACHE_RESET });
	PLAY({ 0, 1, 200 }, { 300, 301, 600, REPEAT_OF(1) }, { 700, 701, 900, CHANGE_OF(2) },
	     { 1000, 1001, 1210, CHANGE_OF(3) });
	for (size_t i = 0; i < 4; i++) {
		struct record record = rig.records[i];

		record.blame = i ? &rig.blames[i] : NULL;
		findings_add(&findings, &record);
		if (!i)
			continue;
		finding_describe(&findings.by_cause[CAUSE_CACHE_MISSES], NULL, &text);
		assert_non_null(strstr(text.evidence, "had emptied the cache"));
		assert_int_equal(!!strstr(text.evidence, "diverged at token 7"), i == 3);
		assert_non_null(
			strstr(text.advice, i == 3 ? "what changes at that token" : "less often"));
	}
	assert_non_null(strstr(text.evidence, rig.records[3].text[F_ID]));
	findings_free(&findings);
}

TEST(a_capture_with_only_repeated_bytes_still_gets_the_cause_but_no_reason)
{
	start(SCHEDULING_SYNC);
	rig_connect(0);
	rig_event(0,
		  (struct event){
			  EVENT_REQUEST, .exchange = 9,
			  .request = { .path = CHAT, .request_id = "a", .first_read_ns = AT(0) } });
	rig_event(0, (struct event){ EVENT_READ, .exchange = 9,
				     .read = { UNKNOWN, 0, 8000, 1, .repeated_bytes = 6000 } });
	rig_event(1, (struct event){ EVENT_SUBMIT, .submit = { "chatcmpl-a", NULL, 2000 } });
	first_output(402, "chatcmpl-a", 2);
	rig_event(403,
		  (struct event){ EVENT_IDENTITY, .exchange = 9, .identity = { "chatcmpl-a" } });
	rig_event(403,
		  (struct event){ EVENT_CHUNK, .exchange = 9, .chunk = { 0, CONTENT_ANSWER } });
	rig_event(404, (struct event){ EVENT_END, .exchange = 9 });
	rig_finish(1000);
	assert_text(0, F_CAUSE, "cache_misses");
	assert_int_equal(rig.blames[0].repeated_tokens, 1500);
	assert_int_equal(rig.blames[0].ns, MS(300));
	assert_unknown(0, F_CACHE_MISS_REASON);
}
