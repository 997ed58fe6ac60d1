/* The table of passages. */
#include "wire/prompt/passages.h"

/* The bytes from one anchor to the next. */
#define LEAST_GAP 32
#define MOST_GAP 512
#define PLACES_FOR_AN_ANCHOR 128

#define PLACE_BYTES 64
#define PLACES (1 << 12)
/* A passage is in the same place if it has moved by no more than this many places. */
#define MOST_SHIFT 4
/* A prompt goes on as an earlier one did if it does so within this many bytes of their parting. */
#define LONGEST_EDIT 768

/* A passage's streak grows if no more than this many prompts have come since it was last seen. */
#define STREAK_GAP 2
#define STEADY_STREAK 6
#define TALLIES 32
/* A stock phrase or two can recur in any text, and would stand for far more than they are. */
#define LEAST_PASSAGES 3

struct count {
	struct repeats repeats;
	size_t shared_bytes, passages;
	uint32_t last_holder, steady_holder;
	uint32_t prefix_holder; /* of the last passage of the shared prefix, or 0 */
	bool last_was_found, last_was_steady, follows_edit;
	struct tally {
		uint32_t prompt, bytes;
	} tallies[TALLIES];
};

static uint64_t anchor_hash(const struct hashed_prompt *prompt, size_t at)
{
	return (load_64(prompt->bytes + at) ^ prompt->keys->words[1]) * prompt->keys->words[2];
}

/* Text that repeats a few words may have no small hash at all. Its least one then has to do. */
static size_t least_between(const struct hashed_prompt *prompt, size_t from, size_t until)
{
	uint64_t least = UINT64_MAX;
	size_t best = from;

	for (size_t at = from; at < until; at += prompt->stride) {
		uint64_t hash = anchor_hash(prompt, at);

		best = hash < least ? at : best;
		least = MIN(hash, least);
	}
	return best;
}

typedef uint16_t lanes_t __attribute__((vector_size(16)));

/*
 * A lane of ones for each of the eight places at, at + 2 and so on whose six bytes hash small, as
 * one place in `places` does.
 */
static inline lanes_t small_lanes(const uint64_t key, const unsigned char *at, size_t places)
{
	lanes_t sum = (lanes_t){} + (uint16_t)(key >> 48), bytes;

#pragma GCC unroll 3
	for (size_t i = 0; i < 3; i++) {
		memcpy(&bytes, at + 2 * i, sizeof(bytes));
		sum += bytes * (uint16_t)(key >> 16 * i | 1);
	}
	return (lanes_t)(sum / (uint16_t)((UINT16_MAX + 1) / places) == 0);
}

/* A byte of ones for each of the next sixteen bytes at which an anchor starts. */
static inline lanes_t anchors_at(uint64_t key, const unsigned char *at, bool is_text)
{
	static const lanes_t token_starts = { 0xff, 0, 0xff, 0, 0xff, 0, 0xff, 0 };

	if (!is_text)
		return small_lanes(key, at, PLACES_FOR_AN_ANCHOR / WORD_BYTES) & token_starts;
	return (small_lanes(key, at, PLACES_FOR_AN_ANCHOR) & 0x00ff) |
	       (small_lanes(key, at + 1, PLACES_FOR_AN_ANCHOR) & 0xff00);
}

/* Gives the first place with a small hash, or else one that is not before `until`. */
static inline size_t scan(const struct hashed_prompt *prompt, size_t at, size_t until, bool is_text)
{
	const uint64_t key = prompt->keys->words[3];

	for (; at < until; at += sizeof(lanes_t)) {
		lanes_t small = anchors_at(key, prompt->bytes + at, is_text);
		uint64_t halves[2];

		memcpy(halves, &small, sizeof(halves));
		if (halves[0] | halves[1])
			return at + (halves[0] ? 0 : 8) +
			       __builtin_ctzll(halves[0] ?: halves[1]) / 8;
	}
	return at;
}

/* The first anchor from there on that has a whole passage, or else the prompt's size. */
static size_t find_anchor(const struct hashed_prompt *prompt, size_t from)
{
	size_t end = prompt->size - PIECE_BYTES, until = MIN(from + MOST_GAP, end);
	size_t at = prompt->stride == 1 ? scan(prompt, from, until, true) :
					  scan(prompt, from, until, false);

	if (at < until)
		return at;
	return until < end ? least_between(prompt, from + MOST_GAP / 2, until) : prompt->size;
}

/* Keeps the bytes of the commonest holders: a newcomer must wear down the one in its slot. */
static void tally(struct count *count, uint32_t holder, uint32_t bytes)
{
	struct tally *slot = &count->tallies[holder % TALLIES];

	if (slot->prompt == holder)
		slot->bytes += bytes;
	else if (slot->bytes > bytes)
		slot->bytes -= bytes;
	else
		*slot = (struct tally){ holder, bytes };
}

static void add_bytes(struct count *count, size_t bytes)
{
	count->repeats.all_bytes += bytes;
	if (count->last_was_steady) {
		count->repeats.steady_bytes += bytes;
		count->steady_holder = count->steady_holder ?: count->last_holder;
	} else {
		tally(count, count->last_holder, (uint32_t)bytes);
	}
}

/* Takes a passage that an earlier prompt had. Returns its new streak. */
static unsigned int take_repeat(struct count *count, const struct hashed_prompt *prompt,
				const struct anchor *anchor, struct passage seen)
{
	bool is_own = seen.prompt == prompt->number;
	size_t shift = (anchor->at / PLACE_BYTES - seen.place + MOST_SHIFT) % PLACES;
	bool is_in_place = !is_own && shift <= (size_t)2 * MOST_SHIFT;
	unsigned int streak = seen.streak;

	if (!is_own)
		count->last_holder = seen.prompt;
	if (anchor->at + PIECE_BYTES <= count->shared_bytes)
		count->prefix_holder = count->last_holder;
	if (anchor->at < count->shared_bytes)
		return MAX(streak, 1);
	if (!is_own)
		streak = prompt->number - seen.prompt > STREAK_GAP ? 1 :
								     MIN(streak + 1, STEADY_STREAK);
	count->follows_edit |= is_in_place && anchor->at <= count->shared_bytes + LONGEST_EDIT &&
			       (!count->prefix_holder || count->prefix_holder == seen.prompt);
	count->last_was_steady = (is_in_place && count->follows_edit) || streak == STEADY_STREAK;
	/* On average, a run of repeats began a passage's length before its first anchor. */
	add_bytes(count, anchor->next - anchor->at + (count->last_was_found ? 0 : PIECE_BYTES));
	count->last_was_found = true;
	count->passages++;
	return streak;
}

static void take_anchor(struct passages *passages, const struct hashed_prompt *prompt,
			const struct anchor *anchor, struct count *count)
{
	struct passage *slot = &passages->slots[anchor->hash % PASSAGE_SLOTS];
	struct passage own = { prompt->number, (uint16_t)(anchor->hash >> 48),
			       anchor->at / PLACE_BYTES % PLACES };

	if (slot->prompt && slot->tag == own.tag && (slot->prompt != own.prompt || slot->streak))
		own.streak = take_repeat(count, prompt, anchor, *slot);
	else
		count->last_was_found = false;
	*slot = own;
}

static struct repeats sum_up(const struct count *count)
{
	struct repeats repeats = count->repeats;

	for (const struct tally *tally = count->tallies; tally < count->tallies + TALLIES;
	     tally++) {
		if (tally->bytes > repeats.alike_bytes) {
			repeats.alike_bytes = tally->bytes;
			repeats.like = tally->prompt;
		}
	}
	if (repeats.steady_bytes > repeats.alike_bytes)
		repeats.like = count->steady_holder;
	return repeats;
}

static void find_anchors(const struct passages *passages, const struct hashed_prompt *prompt,
			 size_t at, struct anchors *anchors)
{
	size_t count = 0;

	for (; count < PIECES_AT_ONCE && at < prompt->size; at = anchors->all[count++].next) {
		uint64_t hash = hash_piece(prompt->keys, prompt->seed, prompt->bytes + at);

		__builtin_prefetch(&passages->slots[hash % PASSAGE_SLOTS], 1);
		anchors->all[count] =
			(struct anchor){ at, find_anchor(prompt, at + LEAST_GAP), hash };
	}
	anchors->count = count;
}

void passages_begin(const struct passages *passages, const struct hashed_prompt *prompt,
		    struct anchors *anchors)
{
	find_anchors(passages, prompt,
		     prompt->size > PIECE_BYTES ? find_anchor(prompt, 0) : prompt->size, anchors);
}

struct repeats passages_add(struct passages *passages, const struct hashed_prompt *prompt,
			    struct anchors *anchors, size_t shared_bytes)
{
	struct count count = { .shared_bytes = shared_bytes };

	while (anchors->count) {
		for (size_t i = 0; i < anchors->count; i++)
			take_anchor(passages, prompt, &anchors->all[i], &count);
		find_anchors(passages, prompt, anchors->all[anchors->count - 1].next, anchors);
	}
	return count.passages >= LEAST_PASSAGES ? sum_up(&count) : (struct repeats){};
}
