/* Counts clients that left against aborts. */
#include "timeline/join/departures.h"

/* No abort is expected any more for a client that left this long ago. */
#define ABORT_FOLLOWS_WITHIN_NS (30 * NS_PER_S)

void departures_forget_before(struct departures *departures, int64_t read_ns)
{
	if (departures->last_left_ns < read_ns)
		departures->clients = departures->aborts = 0;
}

void departures_add(struct departures *departures, int64_t exchange, int64_t now_ns)
{
	departures_forget_before(departures, now_ns - ABORT_FOLLOWS_WITHIN_NS);
	departures->clients++;
	departures->last_exchange = exchange;
	departures->last_left_ns = now_ns;
}

bool departures_take_abort(struct departures *departures, int64_t *exchange)
{
	*exchange = departures->clients == 1 ? departures->last_exchange : 0;
	if (!departures->clients)
		return false;
	if (++departures->aborts == departures->clients)
		departures->clients = departures->aborts = 0;
	return true;
}
