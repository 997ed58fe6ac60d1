/* Samples that wait to be tied to components, since a record comes only after its last token. */
#pragma once

#include "analysis/profile/spans.h"
#include "base/buffer.h"

#define MAX_WAITING_SAMPLES (512 * 1024)

struct tally {
	int64_t thread; /* for time runnable, and else 0 */
	int64_t ns[PLACES];
};

struct waiting_sample {
	struct actor actor;
	int64_t end_ns, length_ns;
	struct tally *tally; /* where its time will go */
};

/* All zeros is empty. */
struct backlog {
	struct buffer samples;
	struct spans spans;
	int64_t settled_ns; /* what ended by then could wait no longer */
};

void backlog_add_sample(struct backlog *backlog, const struct waiting_sample *sample);
/* False if some of its samples may have been settled without it. */
bool backlog_add_record(struct backlog *backlog, int64_t server, const struct record *record);
/* Tallies all of one server's. With UNKNOWN it tallies all, and leaves nothing to free. */
void backlog_settle(struct backlog *backlog, int64_t server);
