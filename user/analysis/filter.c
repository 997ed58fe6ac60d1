/* Parses --where, --since and --until, and tests records against them. */
#include "analysis/filter.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "analysis/values.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define VALUE_LIST_BYTES 1024
#define NS_PER_HOUR (3600 * NS_PER_S)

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

/* Returns NULL if the condition is valid, or else what the field accepts, perhaps in `list`. */
static const char *check_text(struct condition *condition, char list[VALUE_LIST_BYTES])
{
	bool is_part = condition->comparison == CONTAINS;
	const char *values[MAX_FIELD_VALUES];
	size_t count = field_values(condition->field, values), used = 0;

	if (condition->comparison > NOT_EQUAL && !is_part)
		return "=, != or ~ (contains)";
	/* Servers make up their own finish reasons, so any value is accepted. */
	condition->ignores_case = count || condition->field == F_FINISH_REASON;
	for (size_t i = 0; i < count; i++) {
		if (is_part ? !!strcasestr(values[i], condition->text) :
			      !strcasecmp(values[i], condition->text))
			return NULL;
		snprintf(list + used, VALUE_LIST_BYTES - used, "%s%s",
			 !i	       ? "" :
			 i + 1 < count ? ", " :
					 " or ",
			 values[i]);
		used = strlen(list);
	}
	return count ? list : NULL;
}

/* Parses a time, with or without its date. A time pasted from the summary ends in " UTC". */
static bool parse_moment(struct condition *condition)
{
	char *text = condition->text;

	if (ends_with(text, " UTC"))
		text[strlen(text) - strlen(" UTC")] = '\0';
	if (parse_time(text, &condition->number))
		return true;
	return condition->lacks_date = time_lacks_date(text);
}

static char *to_lower_case(char *text)
{
	for (char *at = text; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return text;
}

/* Returns as check_text() does. */
static const char *parse_value(struct condition *condition, char list[VALUE_LIST_BYTES])
{
	enum field_kind kind = fields[condition->field].kind;
	const char *text = condition->text;
	char *rest;

	if (kind == KIND_NAMES) {
		condition->number = field_named(to_lower_case(condition->text));
		return condition->comparison == CONTAINS && condition->number < FIELDS ?
			       NULL :
			       "~ and a field's name, as in estimated~prefill_ms";
	}
	if (condition->is_null)
		return condition->comparison <= NOT_EQUAL ? NULL : "null only after = or !=";
	if (kind == KIND_TEXT)
		return check_text(condition, list);
	if (condition->comparison == CONTAINS)
		return "=, !=, <, <=, > or >=";
	if (kind == KIND_TIME)
		return parse_moment(condition) ? NULL :
						 "a time like 12:00:00 or 2026-01-31T12:00:00Z";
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

/* Returns false if an unquoted value is empty, or looks like further conditions. */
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

int filter_add_condition(struct filter *filter, const char *option, const char *text)
{
	const char *at = text + strspn(text, " \t");
	size_t size = strspn(at, NAME_CHARACTERS), sign = 0;
	char name[64], list[VALUE_LIST_BYTES];
	struct condition condition = { field_named(
		to_lower_case(text_copy(name, sizeof(name), at, size))) };

	at += size + strspn(at + size, " \t");
	while (sign < ARRAY_SIZE(signs) && !starts_with(at, signs[sign].sign))
		sign++;
	if (sign == ARRAY_SIZE(signs) || !copy_value(&condition, at + strlen(signs[sign].sign)))
		return log_error(-EINVAL,
				 "%s '%s' is not one condition; write it like 'ttft_ms>500', in "
				 "quotes, and repeat %s for more",
				 option, text, option);
	if (condition.field == FIELDS) {
		char timed[sizeof(name) + 3];

		snprintf(timed, sizeof(timed), "%s_ms", name);
		if (field_named(timed) < FIELDS)
			return log_error(-EINVAL, "%s: there is no field '%s'; use %s", option,
					 name, timed);
		return log_error(-EINVAL,
				 "%s: there is no field '%s'; --format csv shows their names",
				 option, name);
	}
	condition.comparison = signs[sign].comparison;

	const char *takes = parse_value(&condition, list);

	return takes ? log_error(-EINVAL, "%s '%s': %s takes %s", option, text, name, takes) :
		       add(filter, &condition);
}

int filter_add_bound(struct filter *filter, bool is_since, const char *text)
{
	struct condition condition = { F_START_TIME, is_since ? AT_LEAST : BELOW };

	text_copy(condition.text, sizeof(condition.text), text, strlen(text));
	condition.from_run_start = parse_duration(text, 0, &condition.number);
	if (!condition.from_run_start && !parse_moment(&condition))
		return log_error(-EINVAL,
				 "--%s '%s' is no time; give one like 12:00:00 or "
				 "2026-01-31T12:00:00Z, or an offset into the run like 30s",
				 is_since ? "since" : "until", text);
	return add(filter, &condition);
}

bool filter_lacks_date(const struct filter *filter)
{
	for (size_t i = 0; i < filter->count; i++)
		if (filter->conditions[i].lacks_date)
			return true;
	return false;
}

int filter_date(struct filter *filter, const struct buffer *periods)
{
	int error = 0;

	/* If there is no period, the inputs have no records, or will fail when they are opened. */
	for (size_t i = 0; i < filter->count && periods->size && !error; i++) {
		struct condition *condition = &filter->conditions[i];

		if (condition->lacks_date)
			error = time_within(condition->text, periods, &condition->number);
		condition->lacks_date = false;
	}
	return error;
}

int filter_date_for_live_run(struct filter *filter, int64_t now_unix_ns)
{
	/* A time in the last hour has just passed, and any other is still to come. */
	struct period day = { now_unix_ns - NS_PER_HOUR, now_unix_ns + 23 * NS_PER_HOUR - 1 };

	return filter_date(filter, &(struct buffer){ (char *)&day, sizeof(day) });
}

static bool condition_is_met(const struct condition *condition, const struct record *record,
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
		return (condition->ignores_case ? strcasestr : strstr)(record->text[field],
								       condition->text);
	if (kind == KIND_DURATION)
		value *= NS_PER_US;
	if (kind == KIND_TIME)
		value -= condition->from_run_start ? run->start_unix_ns : value % NS_PER_US;
	order = kind == KIND_TEXT ? (condition->ignores_case ? strcasecmp : strcmp)(
					    record->text[field], condition->text) :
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
		if (!condition_is_met(&filter->conditions[i], record, run))
			return false;
	return true;
}

bool filter_meets_any(const struct filter *filter, const struct record *record,
		      const struct run *run)
{
	for (size_t i = 0; i < filter->count; i++)
		if (condition_is_met(&filter->conditions[i], record, run))
			return true;
	return false;
}

bool filter_is_exceeded(const struct filter *filter, enum field field, int64_t ns)
{
	for (const struct condition *each = filter->conditions;
	     each < filter->conditions + filter->count; each++)
		if (each->field == field &&
		    (each->comparison == ABOVE || each->comparison == AT_LEAST) &&
		    ns > each->number)
			return true;
	return false;
}

struct period filter_period(const struct filter *filter, int64_t run_start_unix_ns)
{
	struct period period = { INT64_MIN, INT64_MAX };

	for (size_t i = 0; i < filter->count; i++) {
		const struct condition *bound = &filter->conditions[i];
		int64_t at_ns = bound->number + (bound->from_run_start ? run_start_unix_ns : 0);

		if (bound->field != F_START_TIME || bound->is_null)
			continue;
		if (bound->comparison == AT_LEAST || bound->comparison == ABOVE)
			period.from_ns = MAX(period.from_ns, at_ns);
		else if (bound->comparison == BELOW || bound->comparison == AT_MOST)
			period.until_ns = MIN(period.until_ns, at_ns);
	}
	return period;
}
