/* The folded format: a profile's stacks for flame-graph tools, weighted in microseconds. */
#include <inttypes.h>
#include <string.h>

#include "analysis/profile/hot.h"
#include "base/log.h"
#include "base/text.h"
#include "output/output.h"

static void put_record(struct output *output, const struct record *record)
{
	(void)output;
	(void)record;
}

/* The format has no escapes, so a ";" in a name becomes ":". */
static void put_stack(FILE *file, const struct frame *innermost)
{
	const struct frame *frames[MAX_STACK_DEPTH];
	char safe[FRAME_NAME_BYTES];
	size_t count = 0;

	for (const struct frame *frame = innermost; frame; frame = frame->caller)
		frames[count++] = frame;
	while (count--) {
		text_for_terminal(safe, sizeof(safe), frames[count]->name->text);
		for (char *at = safe; (at = strchr(at, ';'));)
			*at = ':';
		fprintf(file, ";%s", *safe ? safe : "[no name]");
	}
}

static void put_place(struct output *output, const struct profile_results *results, size_t place)
{
	char name[32];

	place_name(name, place);
	for (const struct frame *frame = results->stacks.frames; frame; frame = frame->hh.next) {
		const struct tally *tally = frame->tally;

		if (!tally || tally->ns[place] < NS_PER_US)
			continue;
		fprintf(output->file, "%s%s", name, tally->thread ? ";[runnable]" : "");
		put_stack(output->file, frame);
		fprintf(output->file, " %" PRId64 "\n", tally->ns[place] / NS_PER_US);
		output->written++;
	}
}

static void put_stacks(struct output *output, const struct totals *totals)
{
	if (!totals->profile) {
		log_line("there are no stack samples to write; trace the server with --profile");
		return;
	}

	const struct profile_results *results = profile_results(totals->profile);

	for (size_t place = 0; place < results->places; place++)
		put_place(output, results, place);
	if (!output->written)
		log_line("--profile took no samples in these requests; trace more, or filter less");
	if (results->lost)
		log_line("the stacks lack %" PRId64 " lost sample%s; see docs/reference/limits.md",
			 results->lost, plural(results->lost));
}

const struct format folded_format = { "folded", false, put_record, put_stacks };
