#include "analysis/matching.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/statistics.h"
#include "base/text.h"

/* A client that counts its own prompt leaves out the chat template. */
#define TEMPLATE_TOKENS 64
/* By which a client's TTFT can be under the server's: some stop at an event with no token. */
#define EARLY_US 2000
/* The most by which the way to the server may vary, and the least that it is taken to. */
#define MOST_JITTER_US 250000
#define LEAST_JITTER_US 200
/* A rival must be this many times as far off. */
#define RIVAL_FACTOR 4
#define VOTE_WINDOW_US 10000
#define MAX_VOTERS 256
#define MAX_VOTES (4 * 1024 * 1024)
#define MAX_PREFIXES 256
#define ID_BYTES 300

/* Sightings, in the order of a key. */
struct entry {
	const char *id;
	int64_t start_us;
	struct sighting *sighting;
};

struct index {
	struct entry *entries;
	size_t count;
};

static int by_id(const void *a, const void *b)
{
	return strcmp(((const struct entry *)a)->id, ((const struct entry *)b)->id);
}

static int by_start(const void *a, const void *b)
{
	return ascending(&((const struct entry *)a)->start_us,
			 &((const struct entry *)b)->start_us);
}

static struct index index_ids(const struct buffer *side, bool of_reply)
{
	struct index index = { xzalloc((ITEM_COUNT(struct sighting, side) + 1) *
				       sizeof(struct entry)) };

	FOR_EACH_ITEM (struct sighting, sighting, side)
		if (of_reply ? sighting->response_id : sighting->request_id)
			index.entries[index.count++] = (struct entry){
				of_reply ? sighting->response_id : sighting->request_id, 0, sighting
			};
	qsort(index.entries, index.count, sizeof(struct entry), by_id);
	return index;
}

/* NULL unless just one has it, and that one is free. */
static struct sighting *only_with(const struct index *index, const char *id)
{
	const struct entry *found = bsearch(&(struct entry){ id }, index->entries, index->count,
					    sizeof(struct entry), by_id);

	if (!found || (found > index->entries && !by_id(found - 1, found)) ||
	    (found + 1 < index->entries + index->count && !by_id(found + 1, found)))
		return NULL;
	return found->sighting->partner ? NULL : found->sighting;
}

static void pair(struct sighting *client, struct sighting *server, enum match match)
{
	client->partner = server;
	server->partner = client;
	client->match = server->match = match;
}

static void unpair(struct sighting *client, struct sighting *server)
{
	client->partner = server->partner = NULL;
	client->match = server->match = MATCH_NONE;
}

void match_by_ids(struct pairs *pairs)
{
	for (int of_reply = 0; of_reply < 2; of_reply++) {
		struct index clients = index_ids(&pairs->sides[SIDE_CLIENT], of_reply);
		struct index servers = index_ids(&pairs->sides[SIDE_SERVER], of_reply);

		for (size_t i = 0; i < clients.count; i++) {
			struct sighting *client = only_with(&clients, clients.entries[i].id);
			struct sighting *server = only_with(&servers, clients.entries[i].id);

			if (client && server)
				pair(client, server, MATCH_ID);
		}
		free(clients.entries);
		free(servers.entries);
	}
}

static bool both_known(int64_t a, int64_t b)
{
	return known(a) && known(b);
}

static bool prompts_fit(const struct sighting *client, const struct sighting *server)
{
	return !both_known(client->prompt_tokens, server->prompt_tokens) ||
	       llabs(client->prompt_tokens - server->prompt_tokens) <= TEMPLATE_TOKENS;
}

/* Whether the two could be one request. A proxy can replace an id, but seldom the reply's. */
static bool shapes_fit(const struct sighting *client, const struct sighting *server)
{
	if (client->response_id && server->response_id &&
	    strcmp(client->response_id, server->response_id) != 0)
		return false;
	if (!prompts_fit(client, server) ||
	    (client->outcome == OUTCOME_OK) != (server->outcome == OUTCOME_OK))
		return false;
	if (client->outcome != OUTCOME_OK)
		return true;
	if (both_known(client->output_tokens, server->output_tokens) &&
	    !client->has_estimated_output && !server->has_estimated_output &&
	    client->output_tokens != server->output_tokens)
		return false;
	return !both_known(client->ttft_us, server->ttft_us) ||
	       client->ttft_us + EARLY_US >= server->ttft_us;
}

/* The server's request whose id is first's prefix and that place, if its prompt fits. */
static struct sighting *numbered(const struct index *servers, const struct entry *first,
				 const struct sighting *clients, size_t place)
{
	char id[ID_BYTES];

	snprintf(id, sizeof(id), "%.*s%zu", (int)strlen(first->id) - 1, first->id, place);

	struct sighting *server = only_with(servers, id);

	return server && prompts_fit(&clients[place], server) ? server : NULL;
}

/* Two for each of the prefix's requests that is as far from its first, and one more if it is alike.
 */
static size_t score_prefix(const struct index *servers, const struct entry *first,
			   const struct sighting *clients, size_t count)
{
	const struct sighting *origin = first->sighting;
	size_t score = 0;

	for (size_t i = 0; i < count; i++) {
		const struct sighting *server = numbered(servers, first, clients, i);

		if (!server)
			continue;

		bool is_timed = server->source == origin->source &&
				both_known(clients[i].start_us, clients->start_us) &&
				both_known(server->start_us, origin->start_us);

		if (is_timed && llabs(server->start_us - origin->start_us -
				      (clients[i].start_us - clients->start_us)) >= MOST_JITTER_US)
			continue;
		score += 2 * is_timed + (is_timed ? 1 : 3) * shapes_fit(&clients[i], server);
	}
	return score;
}

static bool is_first_of_its_prefix(const struct index *servers, const struct entry *entry)
{
	char id[ID_BYTES];

	if (!ends_with(entry->id, "0"))
		return false;
	/* PREFIX10 also ends so, and then PREFIX1 is there. */
	text_copy(id, sizeof(id), entry->id, strlen(entry->id) - 1);
	return !bsearch(&(struct entry){ id }, servers->entries, servers->count,
			sizeof(struct entry), by_id);
}

static void match_run(const struct index *servers, struct sighting *clients, size_t count)
{
	const struct entry *chosen = NULL;
	size_t best = 0, second = 0;

	for (size_t i = 0, tried = 0; i < servers->count && tried < MAX_PREFIXES; i++) {
		const struct entry *first = &servers->entries[i];

		if (!is_first_of_its_prefix(servers, first) ||
		    !numbered(servers, first, clients, 0))
			continue;
		tried++;

		size_t score = score_prefix(servers, first, clients, count);

		second = MAX(second, MIN(score, best));
		chosen = score > best ? first : chosen;
		best = MAX(best, score);
	}
	/* Two runs of one seed can be too alike to tell. */
	for (size_t i = 0; chosen && 2 * best > 3 * count && best - second > best / 10 && i < count;
	     i++) {
		struct sighting *server = numbered(servers, chosen, clients, i);

		if (server && !clients[i].partner)
			pair(&clients[i], server, MATCH_NUMBER);
	}
}

void match_by_numbers(struct pairs *pairs)
{
	struct sighting *clients = (struct sighting *)pairs->sides[SIDE_CLIENT].data;
	size_t count = ITEM_COUNT(struct sighting, &pairs->sides[SIDE_CLIENT]);
	struct index servers = index_ids(&pairs->sides[SIDE_SERVER], false);

	for (size_t from = 0, until = 0; from < count; from = until) {
		while (until < count && clients[until].source == clients[from].source)
			until++;
		match_run(&servers, clients + from, until - from);
	}
	free(servers.entries);
}

/* Those that are free, and that came from that source, or with -1 from any. */
static struct index index_starts(const struct buffer *side, int source)
{
	struct index index = { xzalloc((ITEM_COUNT(struct sighting, side) + 1) *
				       sizeof(struct entry)) };

	FOR_EACH_ITEM (struct sighting, sighting, side)
		if (!sighting->partner && known(sighting->start_us) &&
		    (source < 0 || sighting->source == source))
			index.entries[index.count++] =
				(struct entry){ NULL, sighting->start_us, sighting };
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

/* How far a pair is from what a shift of the clocks would predict, in start and in TTFT. */
static int64_t distance_us(const struct sighting *client, const struct sighting *server,
			   const int64_t usual_us[2])
{
	int64_t distance = llabs(server->start_us - client->start_us - usual_us[0]);

	if (known(usual_us[1]) && both_known(client->ttft_us, server->ttft_us))
		distance += MIN(llabs(client->ttft_us - server->ttft_us - usual_us[1]),
				MOST_JITTER_US) /
			    2;
	return distance;
}

/* Of the others, the one that is much nearer to it than any other is, or NULL. */
static struct sighting *clearly_nearest(struct sighting *own, enum side side,
					const struct index *others, const int64_t usual_us[2])
{
	int64_t at_us = own->start_us + (side == SIDE_CLIENT ? usual_us[0] : -usual_us[0]);
	int64_t best_us = MOST_JITTER_US, second_us = INT64_MAX;
	size_t middle = first_from(others, at_us);
	struct sighting *nearest = NULL;

	for (size_t i = middle - MIN(middle, MAX_VOTERS);
	     i < MIN(middle + MAX_VOTERS, others->count); i++) {
		struct sighting *other = others->entries[i].sighting;
		const struct sighting *client = side == SIDE_CLIENT ? own : other,
				      *server = side == SIDE_CLIENT ? other : own;

		if (!shapes_fit(client, server))
			continue;

		int64_t distance = distance_us(client, server, usual_us);

		second_us = MIN(second_us,
				distance < best_us ? (nearest ? best_us : INT64_MAX) : distance);
		nearest = distance < best_us ? other : nearest;
		best_us = MIN(best_us, distance);
	}
	return second_us > RIVAL_FACTOR * MAX(best_us, LEAST_JITTER_US) ? nearest : NULL;
}

/*
 * Each like pair votes for the shift between the two clocks that would make it true. UNKNOWN unless
 * one shift has most of the votes that it could have, and half again as many as any other.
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

	/* The second pass looks for a rival. */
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

/* The median shift, and the median gap in TTFT, of the pairs of that source. */
static void learn_usual(const struct pairs *pairs, int source, int64_t usual_us[2])
{
	struct buffer values[2] = {};

	FOR_EACH_ITEM (const struct sighting, server, &pairs->sides[SIDE_SERVER]) {
		const struct sighting *client = server->partner;

		if (!client || server->source != source ||
		    !both_known(client->start_us, server->start_us))
			continue;
		buffer_append(&values[0], &(int64_t){ server->start_us - client->start_us },
			      sizeof(int64_t));
		if (both_known(client->ttft_us, server->ttft_us))
			buffer_append(&values[1], &(int64_t){ client->ttft_us - server->ttft_us },
				      sizeof(int64_t));
	}
	for (int i = 0; i < 2; i++) {
		sort_values(&values[i]);
		usual_us[i] = percentile_of(&values[i], 50);
		buffer_free(&values[i]);
	}
}

static void match_source(struct pairs *pairs, int source)
{
	struct index clients = index_starts(&pairs->sides[SIDE_CLIENT], -1);
	struct index servers = index_starts(&pairs->sides[SIDE_SERVER], source);
	int64_t usual_us[2];

	learn_usual(pairs, source, usual_us);

	bool is_guess = !known(usual_us[0]);
	size_t made = 0;

	if (is_guess)
		usual_us[0] = vote_for_shift(&clients, &servers);
	for (size_t i = 0; i < clients.count && known(usual_us[0]); i++) {
		struct sighting *client = clients.entries[i].sighting;
		struct sighting *server = clearly_nearest(client, SIDE_CLIENT, &servers, usual_us);

		if (server && clearly_nearest(server, SIDE_SERVER, &clients, usual_us) == client) {
			pair(client, server, MATCH_ORDER);
			made++;
		}
	}
	/* Under a true shift most would fit. A few always do, by chance. */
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
	/* The first round's pairs show what is usual, and leave fewer rivals. */
	for (int round = 0; round < 2; round++)
		for (int source = 0; source < sources; source++)
			match_source(pairs, source);
}
