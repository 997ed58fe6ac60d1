/* Lists the values that each enumerated text field can hold. */
#include "analysis/values.h"

#include "diagnose/binding.h"
#include "diagnose/causes.h"
#include "engine/engine.h"
#include "timeline/request.h"
#include "timeline/request_context.h"

static const char *const sides[] = { "server", "client" };
static const char *const matches[] = { "exact", "inferred" };
static const char *const gpu_sources[] = { "agent", "engine" };

/* A name that is NULL stands for null. */
static const struct {
	const char *const *names;
	size_t count;
} sets[FIELDS] = {
	[F_SIDE] = { sides, ARRAY_SIZE(sides) },
	[F_ROLE] = { serving_role_names, SERVING_ROLES },
	[F_OUTCOME] = { outcome_names, OUTCOMES },
	[F_DEFERRED_REASON] = { deferral_names, DEFERRALS },
	[F_JOIN] = { join_names, JOINS },
	[F_LINK] = { matches, ARRAY_SIZE(matches) },
	[F_MATCH] = { matches, ARRAY_SIZE(matches) },
	[F_BINDING_LIMIT] = { binding_names, BINDINGS },
	[F_CACHE_MISS_REASON] = { miss_names, MISS_REASONS },
	[F_GPU_SOURCE] = { gpu_sources, ARRAY_SIZE(gpu_sources) },
};

_Static_assert(CAUSES <= MAX_FIELD_VALUES && UNSPLIT_REASONS <= MAX_FIELD_VALUES,
	       "the largest set must fit");

size_t field_values(enum field field, const char *values[MAX_FIELD_VALUES])
{
	size_t count = 0;

	for (; field == F_ENGINE && engines[count]; count++)
		values[count] = engines[count]->name;
	for (; field == F_UNSPLIT_REASON && count + 1 < UNSPLIT_REASONS; count++)
		values[count] = unsplit_reasons[count + 1].name;
	for (; field == F_CAUSE && count + 1 < RECORD_CAUSES; count++)
		values[count] = cause_id(count + 1);
	for (size_t i = 0; i < sets[field].count; i++)
		if (sets[field].names[i])
			values[count++] = sets[field].names[i];
	return count;
}
