/* Matches requests that share no id, by their shapes and by when they started. */
#include "analysis/matching/fit.h"
#include "analysis/statistics.h"

/* A match is sure only if the runner-up is this many times as far off, */
#define RUNNER_UP_FACTOR 4
/* where the best match counts as at least this far off. */
#define LEAST_JITTER_US 200
/* Votes for shifts within this time of each other count for the same shift. */
#define VOTE_WINDOW_US 10000
#define MAX_VOTERS 256
#define MAX_VOTES (4 * 1024 * 1024)
/* A request's match is sought among this many on either side of the predicted start. */
#define MAX_CANDIDATES 256

struct entry {
	int64_t start_us;
	struct sighting *sighting;
};

/* Sightings, sorted by start. */
struct index {
	struct entry *entries;
	size_t count;
};

/* How the two sides of a pair usually differ. Either may be UNKNOWN. */
struct usual {
	int64_t shift_us;    /* the server's start minus the client's */
	int64_t ttft_gap_us; /* the client's TTFT minus the server's */
};

static int by_start(const void *a, const void *b)
{
	return ascending(&((const struct entry *)a)->start_us,
			 &((const struct entry *)b)->start_us);
}

static void unpair(struct sighting *client, struct sighting *server)
{
	client->partner = server->partner = NULL;
	client->match = server->match = MATCH_NONE;
}

/* Indexes the unpaired sightings of that source, or with -1 of every source. */
static struct index index_starts(const struct buffer *side, int source)
{
	struct index index = { xzalloc((ITEM_COUNT(struct sighting, side) + 1) *
				       sizeof(struct entry)) };

	FOR_EACH_ITEM (struct sighting, sighting, side)
		if (!sighting->partner && known(sighting->start_us) &&
		    (source < 0 || sighting->source == source))
			index.entries[index.count++] =
				(struct entry){ sighting->start_us, sighting };
	qsort(index.entries, index.count, sizeof(struct entry), by_start);
	return index;
}

static size_t first_from(const struct index *index, int64_t start_us)
{
	size_t low = 0, high = index->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (index->entries[middle].start_us < start_us)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* How far a pair is from the usual, in its starts and its TTFTs. */
static int64_t distance_us(const struct sighting *client, const struct sighting *server,
			   struct usual usual)
{
	int64_t distance = llabs(server->start_us - client->start_us - usual.shift_us);

	if (known(usual.ttft_gap_us) && both_known(client->ttft_us, server->ttft_us))
		distance += MIN(llabs(client->ttft_us - server->ttft_us - usual.ttft_gap_us),
				MOST_JITTER_US) /
			    2;
	return distance;
}

/* The sighting among `others` that is much nearer to `own` than all the rest, or NULL. */
static struct sighting *clearly_nearest(struct sighting *own, enum side side,
					const struct index *others, struct usual usual)
{
	int64_t at_us = own->start_us + (side == SIDE_CLIENT ? usual.shift_us : -usual.shift_us);
	int64_t best_us = MOST_JITTER_US, second_us = INT64_MAX;
	size_t middle = first_from(others, at_us);
	struct sighting *nearest = NULL;

	for (size_t i = middle - MIN(middle, MAX_CANDIDATES);
	     i < MIN(middle + MAX_CANDIDATES, others->count); i++) {
		struct sighting *other = others->entries[i].sighting;
		const struct sighting *client = side == SIDE_CLIENT ? own : other,
				      *server = side == SIDE_CLIENT ? other : own;

		if (!shapes_fit(client, server))
			continue;

		int64_t distance = distance_us(client, server, usual);

		second_us = MIN(second_us,
				distance < best_us ? (nearest ? best_us : INT64_MAX) : distance);
		nearest = distance < best_us ? other : nearest;
		best_us = MIN(best_us, distance);
	}
	return second_us > RUNNER_UP_FACTOR * MAX(best_us, LEAST_JITTER_US) ? nearest : NULL;
}

/*
 * Each two sightings whose shapes fit vote for the clock shift that would make them a pair. Returns
 * UNKNOWN unless one shift has half the votes that it could have, and half again as many as any
 * other shift.
 */
static int64_t vote_for_shift(const struct index *clients, const struct index *servers)
{
	size_t voters =
		MIN(MIN(clients->count, MAX_VOTERS), MAX(MAX_VOTES / MAX(servers->count, 1), 1));
	struct buffer votes = {};

	for (size_t voter = 0; voter < voters; voter++) {
		const struct sighting *client =
			clients->entries[voter * clients->count / voters].sighting;

		for (size_t i = 0; i < servers->count && client->outcome == OUTCOME_OK; i++)
			if (shapes_fit(client, servers->entries[i].sighting))
				buffer_append(&votes,
					      &(int64_t){ servers->entries[i].start_us -
							  client->start_us },
					      sizeof(int64_t));
	}
	sort_values(&votes);

	const int64_t *shifts = (const int64_t *)votes.data;
	size_t count = ITEM_COUNT(int64_t, &votes), most[2] = {};
	int64_t shift_us = UNKNOWN;

	/* The second pass looks for the runner-up. */
	for (int pass = 0; pass < 2; pass++) {
		for (size_t from = 0, until = 0; from < count; from++) {
			while (until < count && shifts[until] - shifts[from] <= VOTE_WINDOW_US)
				until++;
			if (until - from <= most[pass] ||
			    (pass && llabs(shifts[from] - shift_us) < 3 * VOTE_WINDOW_US))
				continue;
			most[pass] = until - from;
			shift_us = pass ? shift_us : shifts[(from + until) / 2];
		}
	}
	buffer_free(&votes);

	size_t possible = voters * MIN(servers->count, clients->count) / MAX(clients->count, 1);

	return most[0] >= MAX(possible / 2, 3) && 2 * most[0] >= 3 * most[1] ? shift_us : UNKNOWN;
}

/* Sorts and frees the values. */
static int64_t take_median(struct buffer *values)
{
	sort_values(values);

	int64_t median = percentile_of(values, 50);

	buffer_free(values);
	return median;
}

/* The medians over the pairs that have been made with that capture. */
static struct usual learn_usual(const struct pairs *pairs, int source)
{
	struct buffer shifts = {}, ttft_gaps = {};

	FOR_EACH_ITEM (const struct sighting, server, &pairs->sides[SIDE_SERVER]) {
		const struct sighting *client = server->partner;

		if (!client || server->source != source ||
		    !both_known(client->start_us, server->start_us))
			continue;
		buffer_append(&shifts, &(int64_t){ server->start_us - client->start_us },
			      sizeof(int64_t));
		if (both_known(client->ttft_us, server->ttft_us))
			buffer_append(&ttft_gaps, &(int64_t){ client->ttft_us - server->ttft_us },
				      sizeof(int64_t));
	}
	return (struct usual){ take_median(&shifts), take_median(&ttft_gaps) };
}

static void match_capture(struct pairs *pairs, int source)
{
	struct index servers = index_starts(&pairs->sides[SIDE_SERVER], source);

	if (!servers.count) {
		free(servers.entries);
		return;
	}

	struct index clients = index_starts(&pairs->sides[SIDE_CLIENT], -1);
	struct usual usual = learn_usual(pairs, source);
	bool is_guess = !known(usual.shift_us) && !pairs->have_one_clock;
	size_t made = 0;

	if (pairs->have_one_clock && !known(usual.shift_us))
		usual.shift_us = 0;
	if (is_guess)
		usual.shift_us = vote_for_shift(&clients, &servers);
	for (size_t i = 0; i < clients.count && known(usual.shift_us); i++) {
		struct sighting *client = clients.entries[i].sighting;
		struct sighting *server = clearly_nearest(client, SIDE_CLIENT, &servers, usual);

		if (server && clearly_nearest(server, SIDE_SERVER, &clients, usual) == client) {
			make_pair(client, server, MATCH_ORDER);
			made++;
		}
	}
	/* With the true shift most requests match, and with any shift a few do by chance. */
	for (size_t i = 0;
	     is_guess && 2 * made < MIN(clients.count, servers.count) && i < servers.count; i++) {
		struct sighting *server = servers.entries[i].sighting;

		if (server->partner)
			unpair(server->partner, server);
	}
	free(clients.entries);
	free(servers.entries);
}

void match_by_order(struct pairs *pairs)
{
	int sources = 0;

	FOR_EACH_ITEM (const struct sighting, server, &pairs->sides[SIDE_SERVER])
		sources = MAX(sources, server->source + 1);
	/* The first round's pairs show what is usual, and leave fewer candidates for the second. */
	for (int round = 0; round < 2; round++)
		for (int source = 0; source < sources; source++)
			match_capture(pairs, source);
}
