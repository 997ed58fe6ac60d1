/* The folded format: a profile's stacks for flame-graph tools, weighted in microseconds. */
#include <inttypes.h>
#include <string.h>

#include "analysis/profile/hot.h"
#include "base/log.h"
#include "base/text.h"
#include "output/calls.h"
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
	char title[CALL_TITLE_BYTES], safe[CALL_TITLE_BYTES];
	size_t count = 0;

	for (const struct frame *frame = innermost; frame; frame = frame->caller)
		frames[count++] = frame;
	while (count--) {
		text_for_terminal(safe, sizeof(safe), call_title(title, frames[count]->name));
		for (char *at = safe; (at = strchr(at, ';'));)
			*at = ':';
		fprintf(file, ";%s", *safe ? safe : "[no name]");
	}
}

static void put_line(struct output *output, const char *place, const char *state,
		     const struct frame *frame, int64_t ns)
{
	if (ns < NS_PER_US)
		return;
	fprintf(output->file, "%s%s", place, state);
	put_stack(output->file, frame);
	fprintf(output->file, " %" PRId64 "\n", ns / NS_PER_US);
	output->written++;
}

static void put_place(struct output *output, const struct profile_results *results, size_t place)
{
	char name[32];

	place_name(name, place);
	for (const struct frame *frame = results->stacks.frames; frame; frame = frame->hh.next) {
		const struct tally *tally = frame->tally;

		if (!tally)
			continue;
		put_line(output, name, tally->thread ? ";[runnable]" : "", frame, tally->ns[place]);
		put_line(output, name, ";[blocked]", frame, tally->blocked_ns[place]);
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
