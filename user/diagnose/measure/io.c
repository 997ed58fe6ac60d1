/* Measures and words the time that a request lost to the server's waits for other services. */
#include "diagnose/measure/io.h"

#include <inttypes.h>

#include "base/text.h"

static const struct {
	const char *name; /* of the evidence, in JSON */
	const char *subject;
	const char *advice; /* NULL for the advice in the cause's row */
} waiters[WAITERS] = {
	[WAITER_REQUEST] = { "front_end", "the front end",
			     "make that service answer sooner, or cache its answers. If it serves images or other media, put them in the request as data: URLs" },
	[WAITER_EVENT_LOOP] = { "event_loop", "the front end's event loop, and so every request,",
				"find the middleware or plugin that calls that service, and have it await the call or make it on another thread; or make the service answer sooner" },
	[WAITER_ENGINE] = { "engine", "the engine" },
};

void blame_add_io(struct blame *blame, enum waiter waiter, const struct service_wait *wait,
		  int64_t cost_ns)
{
	if (cost_ns > blame->ns) {
		blame_set_name(blame, waiters[waiter].name);
		memcpy(blame->peer, wait->peer, sizeof(blame->peer));
		blame->calls = wait->calls;
	}
	blame->ns += cost_ns;
}

static enum waiter waiter_of(const struct blame *blame)
{
	enum waiter waiter = 0;

	while (waiter < WAITER_ENGINE && strcmp(blame->name, waiters[waiter].name) != 0)
		waiter++;
	return waiter;
}

void word_io(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "while %s waited for %s", waiters[waiter_of(blame)].subject, blame->peer);
	if (known(blame->calls))
		sentence_add(to, ", in %" PRId64 " round trip%s", blame->calls,
			     plural(blame->calls));
}

void advise_io(struct advice *advice, const struct blame *blame)
{
	advice->text = waiters[waiter_of(blame)].advice ?: advice->text;
}
