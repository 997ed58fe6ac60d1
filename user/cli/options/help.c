/* Prints the help of ttft and of each command. */
#include "cli/options/help.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "engine/engine.h"

#define LAST_COLUMN 80
#define OPTION_HELP_COLUMN 30
#define DEFAULT_LABEL "(default: "

static const struct example overview_examples[] = {
	{ "Check that tracing works on this host.", "sudo ttft doctor" },
	{ "Trace the LLM server for five minutes, and save a capture.",
	  "sudo ttft attach -w slow.ttft --duration 5m" },
	{ "See where the time went, and what delayed the slowest request.",
	  "ttft report slow.ttft" },
	{ NULL, "ttft explain slow.ttft" },
	{},
};

bool help_is_asked_by(const char *word)
{
	return !strcmp(word, "help") || !strcmp(word, "--help") || !strcmp(word, "-h");
}

/* Copies the text, and replaces the placeholder that it has, if any. Returns to. */
static char *fill_in(char to[HELP_TEXT_BYTES], const char *text, const char *choices)
{
	char titles[ENGINE_TITLES_BYTES];
	const struct {
		const char *name, *value;
	} placeholders[] = {
		{ "{choices}", choices },
		{ "{engines with uprobes}", engine_titles_needing_uprobes(titles, "and") },
		{ "{server}", engine_example_command() },
	};

	text_copy(to, HELP_TEXT_BYTES, text, strlen(text));
	for (size_t i = 0; i < ARRAY_SIZE(placeholders); i++) {
		const char *at = strstr(text, placeholders[i].name);

		if (at)
			snprintf(to, HELP_TEXT_BYTES, "%.*s%s%s", (int)(at - text), text,
				 placeholders[i].value, at + strlen(placeholders[i].name));
	}
	return to;
}

char *help_of_option(char to[HELP_TEXT_BYTES], const struct command *command,
		     const struct option_spec *spec)
{
	return fill_in(to, spec->help, option_choices(command, spec) ?: "");
}

/* A default is not parted from its label. */
static int next_word_size(const char *text)
{
	size_t label = starts_with(text, DEFAULT_LABEL) ? strlen(DEFAULT_LABEL) : 0;

	return (int)(label + strcspn(text + label, " "));
}

/* The cursor is already at column indent. Further lines start there too. */
static void print_wrapped(const char *text, int indent)
{
	for (int column = indent, size; *text; text += size + (text[size] == ' ')) {
		size = next_word_size(text);
		if (column > indent && column + 1 + size > LAST_COLUMN)
			column = printf("\n%*s", indent, "") - 1;
		column += printf("%s%.*s", column > indent ? " " : "", size, text);
	}
	putchar('\n');
}

static void print_option(const struct command *command, const struct option_spec *spec)
{
	char help[HELP_TEXT_BYTES];
	int column = option_has_letter(spec) ? printf("  -%c, --%s", spec->key, spec->name) :
					       printf("      --%s", spec->name);

	if (spec->value)
		column += printf(spec->value_is_optional ? "[=%s]" : "=%s", spec->value);
	printf("%*s", MAX(OPTION_HELP_COLUMN - column, 2), "");
	print_wrapped(help_of_option(help, command, spec), OPTION_HELP_COLUMN);
}

static void print_examples(const struct example *examples)
{
	char line[HELP_TEXT_BYTES];

	puts("\nExamples:");
	for (const struct example *example = examples; example->line; example++) {
		if (example->purpose)
			printf("%s    # %s\n", example == examples ? "" : "\n", example->purpose);
		printf("    %s\n", fill_in(line, example->line, ""));
	}
}

void help_print_command(const struct command *command)
{
	const struct option_spec *specs[MAX_COMMAND_OPTIONS];

	printf("Usage: ttft %s [OPTION...] %s\n\n", command->name, command->arguments);
	print_wrapped(command->description, 0);
	for (size_t i = 0, count = command_options(command, specs); i < count; i++)
		if (option_is_title(specs[i]))
			printf("\n%s:\n", specs[i]->help);
		else if (specs[i]->help)
			print_option(command, specs[i]);
	print_examples(command->examples);
}

void help_print_overview(const struct command *const *commands)
{
	puts("Usage: ttft COMMAND [OPTION...]\n");
	print_wrapped("ttft shows where each request's time to first token (TTFT) went in an LLM "
		      "server. 'ttft COMMAND --help' shows a command's options and examples.",
		      0);
	puts("\nCommands:");
	for (; *commands; commands++)
		printf("  %-9s%s\n", (*commands)->name, (*commands)->summary);
	puts("\nOptions:\n"
	     "  -h, --help     show this help\n"
	     "  -V, --version  show the version");
	print_examples(overview_examples);
}
