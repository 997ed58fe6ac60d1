/* The min-heap behind a ranking. */
#include "output/html/ranking.h"

void *ranking_add(struct ranking *ranking, struct ranked ranked)
{
	struct ranked *heap = ranking->heap;
	size_t at = 0;

	if (!ranking_admits(ranking, ranked.us))
		return ranked.item;
	if (ranking->count < MAX_RANKED) {
		for (at = ranking->count++; at && heap[(at - 1) / 2].us > ranked.us;
		     at = (at - 1) / 2)
			heap[at] = heap[(at - 1) / 2];
		heap[at] = ranked;
		return NULL;
	}

	void *left_out = heap[0].item;

	for (size_t child; (child = 2 * at + 1) < MAX_RANKED; at = child) {
		child += child + 1 < MAX_RANKED && heap[child + 1].us < heap[child].us;
		if (heap[child].us >= ranked.us)
			break;
		heap[at] = heap[child];
	}
	heap[at] = ranked;
	return left_out;
}
