#include "analysis/filter.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz_"

/* Longer signs come before their prefixes. */
static const struct {
	const char *sign;
	enum comparison comparison;
} signs[] = {
	{ "==", EQUAL }, { "!=", NOT_EQUAL }, { ">=", AT_LEAST }, { "<=", AT_MOST },
	{ "=", EQUAL },	 { ">", ABOVE },      { "<", BELOW },	  { "~", CONTAINS },
};

static int add(struct filter *filter, const struct condition *condition)
{
	if (filter->count == MAX_CONDITIONS)
		return log_error(-EINVAL, "too many conditions; give at most %d", MAX_CONDITIONS);
	filter->conditions[filter->count++] = *condition;
	return 0;
}

static const char *check_text(const struct condition *condition)
{
	bool ordered = condition->comparison > NOT_EQUAL && condition->comparison != CONTAINS;

	if (ordered)
		return "=, != or ~ (contains)";
	if (condition->comparison == CONTAINS)
		return NULL;
	if (condition->field == F_CAUSE) {
		for (enum cause cause = CAUSE_NONE + 1; cause < CAUSES; cause++)
			if (!strcmp(condition->text, cause_ids[cause]))
				return NULL;
		return "the id of a finding, such as long_prompts";
	}
	if (condition->field != F_OUTCOME)
		return NULL;
	for (size_t i = 0; i < OUTCOMES; i++)
		if (!strcmp(condition->text, outcome_names[i]))
			return NULL;
	return "ok, no_token, error, abandoned, unfinished or lost";
}

/* Returns NULL, or what the field takes. */
static const char *parse_value(struct condition *condition)
{
	enum field_kind kind = fields[condition->field].kind;
	const char *text = condition->text;
	char *rest;

	if (kind == KIND_NAMES) {
		condition->number = field_named(text);
		return condition->comparison == CONTAINS && condition->number < FIELDS ?
			       NULL :
			       "~ and a field's name, as in estimated~prefill_ms";
	}
	if (condition->is_null)
		return condition->comparison <= NOT_EQUAL ? NULL : "null only after = or !=";
	if (kind == KIND_TEXT)
		return check_text(condition);
	if (condition->comparison == CONTAINS)
		return "=, !=, <, <=, > or >=";
	if (kind == KIND_TIME)
		return parse_time(text, &condition->number) ? NULL :
							      "a time like 2026-01-31T12:00:00Z";
	if (kind == KIND_DURATION)
		return parse_duration(text, NS_PER_MS, &condition->number) ?
			       NULL :
			       "milliseconds, or a duration like 1.5s";
	if (kind == KIND_FLAG) {
		condition->number = !strcasecmp(text, "true");
		return condition->number || !strcasecmp(text, "false") ? NULL : "true or false";
	}
	condition->number = strtoll(text, &rest, 10);
	return *text && !*rest ? NULL : "a whole number";
}

/* Returns false if the value is unquoted and looks like more conditions, or like none. */
static bool copy_value(struct condition *condition, const char *value)
{
	size_t size = strlen(value += strspn(value, " \t"));

	while (size && strchr(" \t\r\n", value[size - 1]))
		size--;

	bool quoted = size >= 2 && strchr("'\"", *value) && value[size - 1] == *value;
	const char *text = text_copy(condition->text, sizeof(condition->text), value + quoted,
				     quoted ? size - 2 : size);

	condition->is_null = !quoted && !strcasecmp(text, "null");
	return quoted || (size && !strcasestr(text, " and ") && !strcasestr(text, " or ") &&
			  !strpbrk(text, "&|<>="));
}

int filter_add_where(struct filter *filter, const char *text)
{
	const char *at = text + strspn(text, " \t");
	size_t size = strspn(at, NAME_CHARACTERS), sign = 0;
	char name[64];
	struct condition condition = { field_named(text_copy(name, sizeof(name), at, size)) };

	at += size + strspn(at + size, " \t");
	while (sign < ARRAY_SIZE(signs) && !starts_with(at, signs[sign].sign))
		sign++;
	if (sign == ARRAY_SIZE(signs) || !copy_value(&condition, at + strlen(signs[sign].sign)))
		return log_error(
			-EINVAL,
			"--where '%s' is not one condition; write it like 'ttft_ms>500', in "
			"quotes, and repeat --where for more",
			text);
	if (condition.field == FIELDS) {
		char timed[sizeof(name) + 3];

		snprintf(timed, sizeof(timed), "%s_ms", name);
		if (field_named(timed) < FIELDS)
			return log_error(-EINVAL, "--where: there is no field '%s'; use %s", name,
					 timed);
		return log_error(-EINVAL,
				 "--where: there is no field '%s'; --format csv shows their names",
				 name);
	}
	condition.comparison = signs[sign].comparison;

	const char *takes = parse_value(&condition);

	return takes ? log_error(-EINVAL, "--where '%s': %s takes %s", text, name, takes) :
		       add(filter, &condition);
}

int filter_add_bound(struct filter *filter, bool is_since, const char *text)
{
	struct condition condition = { F_START_TIME, is_since ? AT_LEAST : BELOW };

	condition.from_run_start = parse_duration(text, 0, &condition.number);
	if (!condition.from_run_start && !parse_time(text, &condition.number))
		return log_error(-EINVAL,
				 "--%s '%s' is no time; give one like 2026-01-31T12:00:00Z, or an "
				 "offset into the run like 30s",
				 is_since ? "since" : "until", text);
	return add(filter, &condition);
}

static bool holds(const struct condition *condition, const struct record *record,
		  const struct run *run)
{
	enum field field = condition->field;
	enum field_kind kind = fields[field].kind;
	int64_t value = record->number[field], wanted = condition->number;
	bool is_null = record_is_null(record, field);
	int order;

	if (kind == KIND_NAMES)
		return record->estimated[wanted];
	if (is_null || condition->is_null)
		return condition->comparison == (is_null == condition->is_null ? EQUAL : NOT_EQUAL);
	if (condition->comparison == CONTAINS)
		return strstr(record->text[field], condition->text);
	if (kind == KIND_DURATION)
		value *= NS_PER_US;
	if (kind == KIND_TIME)
		value -= condition->from_run_start ? run->start_unix_ns : value % NS_PER_US;
	order = kind == KIND_TEXT ? strcmp(record->text[field], condition->text) :
				    (value > wanted) - (value < wanted);
	switch (condition->comparison) {
	case EQUAL:
		return !order;
	case AT_LEAST:
		return order >= 0;
	case AT_MOST:
		return order <= 0;
	case ABOVE:
		return order > 0;
	case BELOW:
		return order < 0;
	default:
		return order;
	}
}

bool filter_passes(const struct filter *filter, const struct record *record, const struct run *run)
{
	for (size_t i = 0; i < filter->count; i++)
		if (!holds(&filter->conditions[i], record, run))
			return false;
	return true;
}
