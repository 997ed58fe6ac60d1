/* Sorts records into groups for --by and --interval, and sums up each group. */
#include "analysis/groups.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "diagnose/blame.h"

#define LEAST_SAMPLES 256
#define MAX_KEY_BYTES 320

const enum field group_fields[GROUP_ROWS] = { F_TTFT,	  F_NETWORK,	  F_QUEUE,
					      F_FRONTEND, F_PREFILL,	  F_FIRST_SAMPLE,
					      F_WITHHELD, F_UNATTRIBUTED, F_TPOT };

struct group_sample {
	int64_t us[GROUP_ROWS];
};

int grouping_add(struct grouping *grouping, const char *names)
{
	do {
		size_t size = strcspn(names += strspn(names, " "), ", "), at = 0;
		char name[64];
		enum field field = field_named(text_copy(name, sizeof(name), names, size));

		if (field == F_START_TIME)
			return log_error(-EINVAL, "--by cannot take start_time; use --interval 1m");
		if (field >= REQUEST_FIELDS || field == F_ESTIMATED)
			return log_error(
				-EINVAL,
				"--by cannot take '%s'; give fields such as model,prompt_tokens, as --format csv names them",
				name);
		while (at < grouping->count && grouping->fields[at] != field)
			at++;
		if (at == MAX_GROUP_FIELDS)
			return log_error(-EINVAL, "--by has too many fields; give at most %d",
					 MAX_GROUP_FIELDS);
		grouping->fields[at] = field;
		grouping->count += at == grouping->count;
		names += size + strspn(names + size, ", ");
	} while (*names);
	return 0;
}

bool grouping_has_buckets(enum field field)
{
	return fields[field].kind == KIND_DURATION || field == F_REQUEST_BYTES ||
	       field == F_PROMPT_TOKENS || field == F_CACHED_TOKENS || field == F_OUTPUT_TOKENS;
}

/* Counts double from one bucket to the next, and milliseconds go 1, 2, 5, 10. */
static struct group_key key_of(const struct record *record, enum field field)
{
	struct group_key key = { record->text[field], record->number[field], UNKNOWN };
	int64_t value = key.from;
	bool is_time = fields[field].kind == KIND_DURATION;

	if (!known(value) || !grouping_has_buckets(field))
		return key;
	key.from = 0;
	key.until = is_time ? 1000 : 1;
	for (int step = 0; key.until <= value && key.until < INT64_MAX / 8; step++) {
		key.from = key.until;
		key.until = is_time && step % 3 == 1 ? key.from / 2 * 5 : key.from * 2;
	}
	return key;
}

static struct record_group *group_of(struct groups *groups, const struct record *record)
{
	const struct grouping *grouping = groups->grouping;
	int64_t time_ns = record->number[F_START_TIME];
	struct record_group wanted = { UNKNOWN, .kind = record_class_of(record) }, *group;
	char hash_key[(MAX_GROUP_FIELDS + 1) * MAX_KEY_BYTES];

	if (grouping->interval_ns && known(time_ns))
		wanted.start_unix_ns = time_ns - time_ns % grouping->interval_ns;

	size_t size = sprintf(hash_key, "%d %" PRId64, wanted.kind, wanted.start_unix_ns) + 1;

	for (size_t i = 0; i < grouping->count; i++) {
		const struct group_key *key = &wanted.keys[i];

		wanted.keys[i] = key_of(record, grouping->fields[i]);
		size += sprintf(hash_key + size, "%" PRId64 " %.*s", key->text ? 0 : key->from,
				MAX_KEY_BYTES - 32, key->text ?: "") +
			1;
	}
	HASH_FIND(hh, groups->all, hash_key, size, group);
	if (!group && HASH_COUNT(groups->all) >= MAX_GROUPS) {
		wanted = (struct record_group){ UNKNOWN, .kind = wanted.kind, .is_rest = true };
		for (size_t i = 0; i < MAX_GROUP_FIELDS; i++)
			wanted.keys[i] = (struct group_key){ NULL, UNKNOWN, UNKNOWN };
		size = 1;
		HASH_FIND(hh, groups->all, hash_key, size, group);
	}
	if (group)
		return group;
	group = memcpy(xzalloc(sizeof(wanted) + size), &wanted, sizeof(wanted));
	memcpy(group->hash_key, hash_key, size);
	for (size_t i = 0; i < grouping->count; i++)
		group->keys[i].text = xstrdup(wanted.keys[i].text);
	HASH_ADD(hh, groups->all, hash_key, size, group);
	return group;
}

void groups_add(struct groups *groups, const struct record *record)
{
	if (!grouping_is_on(groups->grouping))
		return;

	struct record_group *group = group_of(groups, record);
	enum judgement judgement = objectives_judge(groups->objectives, record);
	struct group_sample sample;

	group->requests++;
	group->ok += record->outcome == OUTCOME_OK;
	group->without_token += record->got_no_token;
	group->judged += judgement != JUDGED_NOT;
	group->good += judgement == JUDGED_GOOD;
	group->causes[record_cause(record)]++;
	if (!known(record->number[F_TTFT]))
		return;
	for (size_t row = 0; row < GROUP_ROWS; row++) {
		sample.us[row] = record->number[group_fields[row]];
		distribution_count(&group->rows[row], record, group_fields[row]);
	}
	reservoir_add(&group->samples, &sample, sizeof(sample), ++group->timed,
		      groups->samples++ < MAX_GROUP_SAMPLES ? MAX_SAMPLES : LEAST_SAMPLES,
		      groups->random);
}

/* Null comes last. */
static int compare_keys(const struct group_key *a, const struct group_key *b)
{
	if (a->text && b->text)
		return strcmp(a->text, b->text);
	if (known(a->from) && known(b->from))
		return ascending(&a->from, &b->from);
	return (b->text || known(b->from)) - (a->text || known(a->from));
}

static int compare_groups(const struct record_group *a, const struct record_group *b)
{
	int order = (int)a->kind - (int)b->kind	    ?:
			    a->is_rest - b->is_rest ?:
						      ascending(&a->start_unix_ns, &b->start_unix_ns);

	for (size_t i = 0; i < MAX_GROUP_FIELDS && !order; i++)
		order = compare_keys(&a->keys[i], &b->keys[i]);
	return order;
}

void groups_finish(struct groups *groups)
{
	struct buffer values = {};

	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_SORT(groups->all, compare_groups);
	for (struct record_group *group = groups->all; group; group = group->hh.next) {
		for (size_t row = 0; row < GROUP_ROWS; row++) {
			values.size = 0;
			FOR_EACH_ITEM (const struct group_sample, sample, &group->samples)
				if (known(sample->us[row]))
					buffer_append(&values, &sample->us[row], sizeof(int64_t));
			sort_values(&values);
			distribution_rank(&group->rows[row], &values);
		}
	}
	buffer_free(&values);
}

void groups_free(struct groups *groups)
{
	FOR_EACH_REMOVED (group, groups->all) {
		for (size_t i = 0; i < MAX_GROUP_FIELDS; i++)
			free((char *)group->keys[i].text);
		buffer_free(&group->samples);
		free(group);
	}
}

enum cause commonest_cause(const int64_t counts[CAUSES])
{
	enum cause commonest = CAUSE_NONE;

	for (enum cause cause = CAUSE_NONE + 1; cause < CAUSES; cause++)
		if (counts[cause] && (!commonest || cause_outranks(cause, counts[cause], commonest,
								   counts[commonest])))
			commonest = cause;
	return commonest;
}
