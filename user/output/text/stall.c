/* The section of ttft explain with the stack that held the request up. */
#include "output/stall.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/calls.h"
#include "output/text/cells.h"
#include "output/text/names.h"
#include "output/text/sections.h"
#include "output/values.h"

#define MOST_CALLS 12
/* Of the native calls inside the innermost Python function, so that it is never cut off. */
#define MOST_INNER_CALLS 5
#define INDENT "    "
#define NAME_COLUMNS (COLUMNS - sizeof(INDENT) + 1)

/* A path is not cut, so that it can be opened. */
static void put_call(const struct output *output, const struct name *name, bool is_bold)
{
	char title[CALL_TITLE_BYTES], safe[CALL_TITLE_BYTES];

	if (name->file)
		text_for_terminal(safe, sizeof(safe), call_title(title, name));
	else
		text_for_terminal(safe, NAME_COLUMNS + 1,
				  shorten_name(title, name->text, NAME_COLUMNS));
	fprintf(output->file, INDENT "%s%s%s\n", style(output, is_bold ? BOLD : ""), safe,
		style(output, is_bold ? PLAIN : ""));
}

static void put_left_out(FILE *file, int64_t count)
{
	if (count > 0)
		fprintf(file, INDENT "... %" PRId64 " more call%s, which --format json lists\n",
			count, plural(count));
}

static void put_calls(const struct output *output, const struct frame *innermost)
{
	const struct frame *python = frame_in_python(innermost), *frame = innermost;

	for (int shown = 0; frame->depth >= FIRST_CALL_DEPTH && shown < MOST_CALLS; shown++) {
		if (python && shown == MOST_INNER_CALLS && frame->depth > python->depth + 1) {
			put_left_out(output->file, frame->depth - python->depth);
			frame = python;
		}
		put_call(output, frame->name, frame == python);
		frame = frame->caller;
	}
	put_left_out(output->file, (int64_t)frame->depth + 1 - FIRST_CALL_DEPTH);
}

void table_stall(const struct output *output, const struct stall *stall)
{
	char label[32], sentence[SENTENCE_BYTES];

	if (!stall)
		return;
	fprintf(output->file, "%sThe stack that held it up (%s)%s\n", style(output, BOLD),
		label_of(label, stall->part, false), style(output, PLAIN));
	if (stall->frame) {
		stall_describe(stall, sentence);
		put_words(output->file, fprintf(output->file, "  "), 2, sentence);
		put_calls(output, stall->frame);
	} else {
		fputs("  None was seen: the threads were waiting for work, or no one stack took much of the time.\n",
		      output->file);
	}
	fputc('\n', output->file);
}
