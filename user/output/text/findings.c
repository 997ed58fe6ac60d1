/* The section of findings: what slowed requests down, the evidence, and what to try. */
#include <stdlib.h>
#include <string.h>

#include "output/text/cells.h"
#include "output/text/sections.h"

#define INDENT "   "

static void put_wrapped(FILE *file, const char *start, const char *text)
{
	put_words(file, fprintf(file, INDENT "%s", start), strlen(INDENT), text);
}

void table_finding(const struct output *output, const char *label, const struct cause_text *text)
{
	char both[2 * SENTENCE_BYTES];

	fprintf(output->file, "%s%s %s%s (%s)\n", style(output, BOLD), label, text->title,
		style(output, PLAIN), text->id);
	snprintf(both, sizeof(both), "%s%s%s", text->cost, *text->cost ? " " : "", text->evidence);
	put_wrapped(output->file, "", both);
	put_wrapped(output->file, "Try: ", text->advice);
}

/* The command is not wrapped, so that it can be copied. */
static void put_next_step(FILE *file, const struct capture_names *captures, const char *id)
{
	if (!capture_names_exist(captures)) {
		fputs("Next: run again with '-w run.ttft'. Then 'ttft explain run.ttft' shows the slowest request.\n",
		      file);
		return;
	}

	char *arguments = capture_names_for_shell(captures);
	const char *caveat = capture_names_caveat(captures);

	fprintf(file, "Next: ttft explain %s --id %s\n", arguments, id);
	if (caveat)
		put_wrapped(file, "", caveat);
	free(arguments);
}

void table_findings(const struct output *output, const struct totals *totals)
{
	const struct finding *ranked[CAUSES];
	size_t count = findings_rank(&totals->summary->findings, ranked);
	struct cause_text text;
	char label[24];

	for (size_t i = 0; i < count; i++) {
		fputs(i ? "" : "\nFindings:\n", output->file);
		finding_describe(ranked[i], totals->advisor, &text);
		snprintf(label, sizeof(label), "%zu.", i + 1);
		table_finding(output, label, &text);
	}
	if (count)
		put_next_step(output->file, &totals->captures, ranked[0]->worst_id);
}
