/* Matches requests by their ids: ids that both sides recorded, and ids that a client numbered. */
#include <stdio.h>

#include "analysis/matching/fit.h"
#include "base/text.h"

#define MAX_PREFIXES 256
#define ID_BYTES 300

struct entry {
	const char *id;
	struct sighting *sighting;
};

/* Sightings, sorted by id. */
struct index {
	struct entry *entries;
	size_t count;
};

static int by_id(const void *a, const void *b)
{
	return strcmp(((const struct entry *)a)->id, ((const struct entry *)b)->id);
}

static struct index index_ids(const struct buffer *side, bool by_response_id)
{
	struct index index = { xzalloc((ITEM_COUNT(struct sighting, side) + 1) *
				       sizeof(struct entry)) };

	FOR_EACH_ITEM (struct sighting, sighting, side)
		if (by_response_id ? sighting->response_id : sighting->request_id)
			index.entries[index.count++] =
				(struct entry){ by_response_id ? sighting->response_id :
								 sighting->request_id,
						sighting };
	qsort(index.entries, index.count, sizeof(struct entry), by_id);
	return index;
}

/* The sighting with that id. NULL if there are none or several, or if it is already paired. */
static struct sighting *only_with(const struct index *index, const char *id)
{
	const struct entry *found = bsearch(&(struct entry){ id }, index->entries, index->count,
					    sizeof(struct entry), by_id);

	if (!found || (found > index->entries && !by_id(found - 1, found)) ||
	    (found + 1 < index->entries + index->count && !by_id(found + 1, found)))
		return NULL;
	return found->sighting->partner ? NULL : found->sighting;
}

void match_by_ids(struct pairs *pairs)
{
	for (int by_response_id = 0; by_response_id < 2; by_response_id++) {
		struct index clients = index_ids(&pairs->sides[SIDE_CLIENT], by_response_id);
		struct index servers = index_ids(&pairs->sides[SIDE_SERVER], by_response_id);

		for (size_t i = 0; i < clients.count; i++) {
			struct sighting *client = only_with(&clients, clients.entries[i].id);
			struct sighting *server = only_with(&servers, clients.entries[i].id);

			if (client && server)
				make_pair(client, server, MATCH_ID);
		}
		free(clients.entries);
		free(servers.entries);
	}
}

/*
 * `first` has the id PREFIX0. Finds the server's request PREFIX<position>, if its prompt fits the
 * client's request at that position.
 */
static struct sighting *numbered(const struct index *servers, const struct entry *first,
				 const struct sighting *clients, size_t position)
{
	char id[ID_BYTES];

	snprintf(id, sizeof(id), "%.*s%zu", (int)strlen(first->id) - 1, first->id, position);

	struct sighting *server = only_with(servers, id);

	return server && prompts_fit(&clients[position], server) ? server : NULL;
}

/*
 * Scores how well a prefix fits the client's run, with up to three points a request: two if the
 * request started as long after the first on both sides, and one if its shape fits. Where the
 * starts cannot be compared, the shape gets all three.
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
	/* PREFIX10 also ends in 0, but then PREFIX1 exists. */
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
	/*
	 * The best prefix needs over half the points, and a clear lead: two runs with the same seed
	 * can be too alike to tell apart.
	 */
	for (size_t i = 0; chosen && 2 * best > 3 * count && best - second > best / 10 && i < count;
	     i++) {
		struct sighting *server = numbered(servers, chosen, clients, i);

		if (server && !clients[i].partner)
			make_pair(&clients[i], server, MATCH_NUMBER);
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
