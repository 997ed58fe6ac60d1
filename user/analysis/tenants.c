/* Shares each request's wait out among its blockers, and sums those shares by tenant. */
#include "analysis/tenants.h"

#include <stdlib.h>

#include "diagnose/engine_blockers.h"
#include "diagnose/waiting.h"

/* A shorter delay is an engine's ordinary turn-taking. */
#define LEAST_DELAY_US 20000
/* In a long queue each request has thousands of blockers, so only a sample of them is looked at. */
#define FREE_BLOCKERS 1000000
#define BLOCKERS_PER_RECORD 64

struct debt {
	struct tenant *victim;
	double us;
};

struct tenant_request {
	int64_t key[2];	      /* its run, and its group of jobs */
	struct tenant *owner; /* NULL until its record has come */
	struct buffer debts;  /* until then: what it cost each tenant */
	UT_hash_handle hh;
};

/* Two keys that no tenant's name can be, since a name has no NUL. */
static const char nameless_keys[2][2] = { { 0, 0 }, { 0, 1 } };

static struct tenant *tenant_named(struct tenants *tenants, const char *name)
{
	const char *key = name ?: nameless_keys[0];
	size_t size = name ? strlen(name) : sizeof(*nameless_keys);
	struct tenant *tenant;

	HASH_FIND(hh, tenants->all, key, size, tenant);
	if (!tenant && name && HASH_COUNT(tenants->all) >= MAX_TENANTS) {
		name = NULL;
		key = nameless_keys[1];
		size = sizeof(*nameless_keys);
		HASH_FIND(hh, tenants->all, key, size, tenant);
	}
	if (tenant)
		return tenant;
	tenant = xzalloc(sizeof(*tenant));
	*tenant = (struct tenant){ xstrdup(name), key == nameless_keys[1] };
	HASH_ADD_KEYPTR(hh, tenants->all, tenant->name ?: key, size, tenant);
	return tenant;
}

static void forget_oldest(struct tenants *tenants)
{
	struct tenant_request *oldest = tenants->requests;

	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(tenants->requests, oldest);
	buffer_free(&oldest->debts);
	free(oldest);
}

static struct tenant_request *request_of(struct tenants *tenants, uint32_t run_id, int64_t group)
{
	const int64_t key[2] = { run_id, group };
	struct tenant_request *request;

	HASH_FIND(hh, tenants->requests, key, sizeof(key), request);
	if (request)
		return request;
	if (HASH_COUNT(tenants->requests) == MAX_TENANT_REQUESTS)
		forget_oldest(tenants);
	request = xzalloc(sizeof(*request));
	memcpy(request->key, key, sizeof(key));
	HASH_ADD(hh, tenants->requests, key, sizeof(key), request);
	return request;
}

static void charge(struct tenant_request *blocker, struct debt debt)
{
	if (blocker->owner) {
		blocker->owner->caused_us += blocker->owner != debt.victim ? debt.us : 0;
		debt.victim->suffered_us += blocker->owner != debt.victim ? debt.us : 0;
		return;
	}
	FOR_EACH_ITEM (struct debt, owed, &blocker->debts) {
		if (owed->victim == debt.victim) {
			owed->us += debt.us;
			return;
		}
	}
	buffer_append(&blocker->debts, &debt, sizeof(debt));
}

static void settle(struct tenant_request *request, struct tenant *owner)
{
	request->owner = owner;
	FOR_EACH_ITEM (const struct debt, debt, &request->debts)
		charge(request, *debt);
	buffer_free(&request->debts);
}

static double weight_of(const struct blocker *blocker, const struct record *record)
{
	double own_tokens = (double)MAX(record->number[F_PROMPT_TOKENS], 1) -
			    (double)MAX(record->number[F_CACHED_TOKENS], 0);

	if (!blocker->group || blocker->kind == BLOCKER_SHARED_DECODE)
		return 0;
	if (blocker->kind != BLOCKER_SHARED_PREFILL)
		return (double)blocker->held_us;
	return blocker->tokens > 0 ? (double)blocker->held_us * (double)blocker->tokens /
					     ((double)blocker->tokens + MAX(own_tokens, 1)) :
				     0;
}

/* The time of the wait that other requests can have taken. */
static double queued_us(const struct record *record)
{
	const int64_t *number = record->number;

	if (known(number[F_WAITED]))
		return (double)number[F_WAITED];
	return (double)(MAX(number[F_ENGINE_WAIT], 0) + MAX(number[F_DEFERRED], 0));
}

static void share_out(struct tenants *tenants, const struct record *record, struct tenant *victim,
		      double scale)
{
	const struct request_context context = context_until_giving_up(record);
	struct record waiter = *record;
	struct buffer blockers = {};
	double weights = 0, in_prefill_us = 0;

	waiter.context = &context;
	engine_blockers_add(&blockers, &waiter);
	tenants->blockers += (int64_t)ITEM_COUNT(struct blocker, &blockers);
	FOR_EACH_ITEM (const struct blocker, blocker, &blockers) {
		weights += weight_of(blocker, record);
		if (blocker->kind == BLOCKER_PREFILL || blocker->kind == BLOCKER_SHARED_PREFILL ||
		    blocker->kind == BLOCKER_COSTLY)
			in_prefill_us += weight_of(blocker, record);
	}

	/* Blockers overlap, so together they get no more than the time that there was to lose. */
	double most_us = queued_us(record) + MIN(MAX(in_prefill_us - queued_us(record), 0),
						 (double)MAX(record->number[F_PREFILL], 0));

	FOR_EACH_ITEM (const struct blocker, blocker, &blockers)
		if (weight_of(blocker, record) > 0)
			charge(request_of(tenants, record->run_id, blocker->group),
			       (struct debt){ victim, scale * weight_of(blocker, record) *
							      MIN(most_us / weights, 1) });
	buffer_free(&blockers);
}

void tenants_add(struct tenants *tenants, const struct record *record, bool passed)
{
	if (record->side != SIDE_SERVER || (!tenants->all && !record->text[F_TENANT]))
		return;

	struct tenant *tenant = tenant_named(tenants, record->text[F_TENANT]);
	double engine_us = queued_us(record) + (double)MAX(record->number[F_PREFILL], 0);

	if (passed && !record->is_counted_elsewhere) {
		tenant->requests++;
		tenant->prompt_tokens += MAX(record->number[F_PROMPT_TOKENS], 0);
	}
	if (!record->group)
		return;
	settle(request_of(tenants, record->run_id, record->group), tenant);
	if (!passed || engine_us < LEAST_DELAY_US)
		return;
	tenant->skipped_us += engine_us;
	if (tenants->blockers > FREE_BLOCKERS + BLOCKERS_PER_RECORD * ++tenants->records)
		return;
	share_out(tenants, record, tenant, tenant->skipped_us / engine_us);
	tenant->skipped_us = 0;
}

static int costliest_first(const struct tenant *a, const struct tenant *b)
{
	if (a->caused_us != b->caused_us)
		return a->caused_us > b->caused_us ? -1 : 1;
	return (a->requests < b->requests) - (a->requests > b->requests);
}

static void drop(struct tenants *tenants, struct tenant *tenant)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(tenants->all, tenant);
	free(tenant->name);
	free(tenant);
}

/* A tenant with no counted request and no cost gets no row. */
void tenants_finish(struct tenants *tenants)
{
	while (tenants->requests)
		forget_oldest(tenants);
	for (struct tenant *tenant = tenants->all, *next; tenant; tenant = next) {
		next = tenant->hh.next;
		if (!tenant->requests && tenant->caused_us <= 0)
			drop(tenants, tenant);
	}
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_SORT(tenants->all, costliest_first);
}

void tenants_free(struct tenants *tenants)
{
	while (tenants->requests)
		forget_oldest(tenants);
	while (tenants->all)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misreads uthash's macros */
		drop(tenants, tenants->all);
}
