/* Remembers the id of each recent record, under the numbers by which a blocker refers to it. */
#include "output/html/names.h"

#include <inttypes.h>
#include <stdio.h>

#include "timeline/request_context.h"

#define KEY_BYTES 64
#define SHOWN_BYTES 48

struct name {
	char id[RECORD_ID_BYTES], tenant[SHOWN_BYTES], model[SHOWN_BYTES];
	int64_t uncached_tokens;
};

struct server_key server_key_of(const struct record *record)
{
	const struct jobs *jobs = record->context->jobs;

	return (struct server_key){ (uintptr_t)jobs, jobs->first_ns };
}

/* The group is used if it is not 0. Returns key. */
static const char *key_of(char key[KEY_BYTES], struct server_key server, int64_t group,
			  int64_t exchange)
{
	snprintf(key, KEY_BYTES, "%" PRIxPTR " %" PRIx64 " %c%" PRIx64, server.address,
		 server.first_ns, group ? 'g' : 'x', group ?: exchange);
	return key;
}

void names_add(struct lru_map *names, const struct record *record)
{
	const int64_t *number = record->number;
	struct server_key server = server_key_of(record);
	struct name name = { .uncached_tokens = UNKNOWN };
	char key[KEY_BYTES];

	snprintf(name.id, sizeof(name.id), "%s", record->text[F_ID]);
	snprintf(name.tenant, sizeof(name.tenant), "%s", record->text[F_TENANT] ?: "");
	snprintf(name.model, sizeof(name.model), "%s", record->text[F_MODEL] ?: "");
	if (known(number[F_PROMPT_TOKENS]))
		name.uncached_tokens = number[F_PROMPT_TOKENS] - MAX(number[F_CACHED_TOKENS], 0);
	*(struct name *)lru_map_add(names, key_of(key, server, 0, record->exchange), sizeof(name)) =
		name;
	if (record->group)
		*(struct name *)lru_map_add(names, key_of(key, server, record->group, 0),
					    sizeof(name)) = name;
}

void names_give(struct lru_map *names, struct server_key server, struct blocker *blocker)
{
	char key[KEY_BYTES];

	if (blocker->id || (!blocker->group && !blocker->exchange))
		return;

	const struct name *name = lru_map_find(
		names, key_of(key, server, blocker->group, blocker->exchange), sizeof(*name));

	if (!name)
		return;
	blocker->id = xstrdup(name->id);
	blocker->tenant = xstrdup(*name->tenant ? name->tenant : NULL);
	blocker->model = xstrdup(*name->model ? name->model : NULL);
	if (!known(blocker->tokens))
		blocker->tokens = name->uncached_tokens;
}
