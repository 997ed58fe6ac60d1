/*
 * Totals how long each tenant's requests delayed those of other tenants.
 *
 * A request's wait for the engine is shared out among its blockers, by how long each held it up. Of
 * its prefill, a prompt in the same steps gets a share by their tokens. A blocker's own record,
 * which says whose it is, can come before or after that. All of these times are estimates.
 */
#pragma once

#include "base/buffer.h"
#include "base/table.h"
#include "timeline/record.h"

#define MAX_TENANTS 4096
/* How many requests are remembered, to tell whose a blocker was. */
#define MAX_TENANT_REQUESTS 65536

struct tenant {
	char *name;   /* NULL for the requests with no tenant, and for the rest */
	bool is_rest; /* it takes the requests of the tenants past MAX_TENANTS */
	int64_t requests, prompt_tokens;
	double caused_us, suffered_us; /* the delay to other tenants' requests, and by them */
	double skipped_us; /* waits that were not shared out, and go with the tenant's next */
	UT_hash_handle hh;
};

/* All zeros is empty, and it stays so until a request has a tenant. */
struct tenants {
	struct tenant *all; /* linked by hh.next; tenants_finish() puts the costliest first */
	struct tenant_request *requests;
	int64_t records, blockers; /* how many have been gone through */
};

/* Takes every record. Only the delays of those that passed the filters count. */
void tenants_add(struct tenants *tenants, const struct record *record, bool passed);
void tenants_finish(struct tenants *tenants);
void tenants_free(struct tenants *tenants);
