/* Works out what can follow a partly typed command line. */
#include "cli/options/complete.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "analysis/groups.h"
#include "analysis/pairs.h"
#include "analysis/values.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/options/help.h"
#include "probe/discover/discovery.h"
#include "probe/discover/tree.h"
#include "probe/procfs.h"

#define CANDIDATE_BYTES 64

struct completion {
	const struct command *command;
	const struct option_spec *specs[MAX_COMMAND_OPTIONS];
	size_t spec_count;
	const char *word;  /* the word under the cursor */
	const char *typed; /* the end of that word, with which a candidate must start */
};

static void begin(struct completion *completion, const char *action, const char *typed)
{
	completion->typed = typed;
	printf("%s %td\n", action, typed - completion->word);
}

/* Returns whether the candidate fits what was typed. */
static bool offer(const struct completion *completion, const char *candidate,
		  const char *description)
{
	bool fits = starts_with(candidate, completion->typed);

	if (fits)
		printf("%s\t%s\n", candidate, description);
	return fits;
}

static void offer_choices(struct completion *completion, const char *action, const char *typed,
			  const char *list)
{
	char choice[CHOICE_BYTES];

	begin(completion, action, typed);
	while (choices_next(&list, choice))
		offer(completion, choice, "");
}

static bool offer_process(const struct completion *completion, int pid)
{
	const struct engine *engine = NULL;
	char number[CANDIDATE_BYTES], path[PATH_MAX], program[CANDIDATE_BYTES];

	snprintf(number, sizeof(number), "%d", pid);
	if (!starts_with(number, completion->typed))
		return false;
	if (process_kind_of(pid, &engine))
		return offer(completion, number, engine->title);

	const struct known_router *proxy = process_proxy_of(pid);

	if (proxy)
		return offer(completion, number, proxy->name);
	/* Any user can choose a program's name, so it may hold control characters. */
	text_for_terminal(program, sizeof(program), basename(procfs_program(pid, path)));
	return offer(completion, number, program);
}

/* Offers the LLM servers. If none fits, offers every process, since any can be traced. */
static void complete_pid(struct completion *completion, const char *typed)
{
	struct buffer servers = {}, processes = {};
	bool has_server = false;

	begin(completion, "words", typed);
	discover_all(&(struct buffer){}, &servers);
	FOR_EACH_ITEM (const int, pid, &servers)
		has_server |= offer_process(completion, *pid);
	if (!has_server)
		procfs_list(&processes);
	FOR_EACH_ITEM (const struct process, process, &processes)
		offer_process(completion, process->pid);
	buffer_free(&servers);
	buffer_free(&processes);
}

/* --by: the field after the last comma. */
static void complete_fields(struct completion *completion, const char *value)
{
	const char *comma = strrchr(value, ',');

	begin(completion, "parts", comma ? comma + 1 : value);
	for (enum field field = 0; field < FIELDS; field++)
		if (!grouping_add(&(struct grouping){}, fields[field].name))
			offer(completion, fields[field].name, "");
}

static void offer_field_values(const struct completion *completion, enum field field)
{
	const char *values[MAX_FIELD_VALUES];

	for (size_t i = 0, count = field_values(field, values); i < count; i++)
		offer(completion, values[i], "");
	if (fields[field].kind == KIND_FLAG) {
		offer(completion, "true", "");
		offer(completion, "false", "");
	}
}

/* --where: a field's name, or after the sign one of the field's values. */
static void complete_condition(struct completion *completion, const char *value)
{
	size_t name_size = strcspn(value, "=!<>~");
	char name[CANDIDATE_BYTES];

	if (value[name_size]) {
		enum field field = field_named(text_copy(name, sizeof(name), value, name_size));

		begin(completion, "words", value + name_size + strspn(value + name_size, "=!<>~"));
		if (field < FIELDS)
			offer_field_values(completion, field);
		return;
	}
	begin(completion, "parts", value);
	if (completion->command->id == COMMAND_COMPARE)
		for (const enum field *field = pair_columns; *field < FIELDS; field++)
			offer(completion, fields[*field].name, "");
	else
		for (enum field field = 0; field < REQUEST_FIELDS; field++)
			offer(completion, fields[field].name, "");
}

/* --slo: a duration's name without its unit, or after the dot a percentile. */
static void complete_objective(struct completion *completion, const char *value)
{
	const char *dot = strchr(value, '.');
	char name[CANDIDATE_BYTES];

	if (dot) {
		offer_choices(completion, "parts", dot + 1, "p50=, p90=, p95=, p99= or max=");
		return;
	}
	begin(completion, "parts", value);
	for (enum field field = 0; field < REQUEST_FIELDS; field++) {
		if (!ends_with(fields[field].name, "_ms"))
			continue;
		snprintf(name, sizeof(name), "%.*s.",
			 (int)(strlen(fields[field].name) - strlen("_ms")), fields[field].name);
		offer(completion, name, "");
	}
}

/* value is the end of the word under the cursor. */
static void complete_value(struct completion *completion, const struct option_spec *spec,
			   const char *value)
{
	switch (spec->kind) {
	case VALUE_CHOICE:
	case VALUE_FORMAT:
		offer_choices(completion, "words", value,
			      option_choices(completion->command, spec));
		break;
	case VALUE_FILE:
		begin(completion, "files", value);
		break;
	case VALUE_PID:
		complete_pid(completion, value);
		break;
	case VALUE_CONDITION:
		complete_condition(completion, value);
		break;
	case VALUE_FIELDS:
		complete_fields(completion, value);
		break;
	case VALUE_OBJECTIVE:
		complete_objective(completion, value);
		break;
	default:
		begin(completion, "words", value);
	}
}

static void complete_option_name(struct completion *completion)
{
	char name[CANDIDATE_BYTES], help[HELP_TEXT_BYTES];

	begin(completion, "words", completion->word);
	for (size_t i = 0; i < completion->spec_count; i++) {
		const struct option_spec *spec = completion->specs[i];

		if (option_is_title(spec) || !spec->help)
			continue;
		snprintf(name, sizeof(name), "--%s", spec->name);
		offer(completion, name, help_of_option(help, completion->command, spec));
	}
}

/* As in the parser, a name can be cut short. Returns NULL if no option starts so. */
static const struct option_spec *long_option(const struct completion *completion, const char *name,
					     size_t size)
{
	const struct option_spec *found = NULL;

	for (size_t i = 0; i < completion->spec_count; i++) {
		const struct option_spec *spec = completion->specs[i];

		if (!option_is_title(spec) && !strncmp(spec->name, name, size) &&
		    (!found || !spec->name[size]))
			found = spec;
	}
	return found;
}

/*
 * Returns the option in the word that takes a value, or NULL. *value is then that value if the word
 * holds it, as in --format=json and -qfjson, and otherwise NULL.
 */
static const struct option_spec *option_with_value(const struct completion *completion,
						   const char *word, const char **value)
{
	if (starts_with(word, "--")) {
		size_t size = strcspn(word, "=");
		const struct option_spec *spec = long_option(completion, word + 2, size - 2);

		*value = word[size] ? word + size + 1 : NULL;
		return spec && spec->value ? spec : NULL;
	}
	for (const char *letter = word + 1; *letter; letter++) {
		*value = letter[1] ? letter + 1 : NULL;
		for (size_t i = 0; i < completion->spec_count; i++)
			if (completion->specs[i]->key == *letter && completion->specs[i]->value)
				return completion->specs[i];
	}
	return NULL;
}

/* The word under the cursor starts with a hyphen. */
static void complete_option(struct completion *completion)
{
	const char *value = NULL;
	const struct option_spec *spec = option_with_value(completion, completion->word, &value);

	if (spec && value)
		complete_value(completion, spec, value);
	else
		complete_option_name(completion);
}

/* Reads the words as the parser would, to learn what the last one is. words[0] is the command. */
static void complete_arguments(struct completion *completion, char *const *words, int last)
{
	const struct option_spec argument = { .kind = completion->command->argument_kind };
	bool options_ended = false;

	for (int i = 1; i <= last; i++) {
		bool is_option = !options_ended && *words[i] == '-' && (words[i][1] || i == last);
		const char *value = NULL;
		const struct option_spec *spec =
			is_option ? option_with_value(completion, words[i], &value) : NULL;

		if (!is_option && argument.kind == VALUE_COMMAND_LINE) {
			printf("command %d\n", i);
			return;
		}
		if (i == last && is_option)
			complete_option(completion);
		else if (i == last)
			complete_value(completion, &argument, completion->word);
		else if (!strcmp(words[i], "--"))
			options_ended = true;
		else if (spec && !value && !spec->value_is_optional && ++i == last)
			complete_value(completion, spec, completion->word);
	}
}

void complete_print(const struct command *const *commands, char *const *words, int count)
{
	struct completion completion = { command_named(commands, words[0]),
					 .word = words[count - 1] };

	log_mute(true);
	if (count > 1 && completion.command) {
		completion.spec_count = command_options(completion.command, completion.specs);
		complete_arguments(&completion, words, count - 1);
		return;
	}
	begin(&completion, "words", completion.word);
	if (count == 1 && *completion.word == '-') {
		offer(&completion, "--help", "show the help");
		offer(&completion, "--version", "show the version");
	} else if (count == 1 || (count == 2 && help_is_asked_by(words[0]))) {
		for (; *commands; commands++)
			offer(&completion, (*commands)->name, (*commands)->summary);
	}
}
