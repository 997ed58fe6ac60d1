/* Words what the profile shows of one stall. */
#include "output/stall.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

#define THREAD_NAME_BYTES 32

static double ms(int64_t ns)
{
	return (double)ns / NS_PER_MS;
}

static void word_thread(char to[SENTENCE_BYTES], const struct stall *stall)
{
	const struct frame *thread = frame_thread(stall->frame);
	char name[THREAD_NAME_BYTES];

	if (stall->thread == stall->pid)
		sentence_add(to, "The main thread");
	else
		sentence_add(to, "Thread %" PRId64 " (%s)", stall->thread,
			     text_for_terminal(name, sizeof(name), thread->name->text));
	sentence_add(to, " of process %" PRId64 " (%s)", stall->pid,
		     text_for_terminal(name, sizeof(name), thread->caller->name->text));
}

static void word_times(char to[SENTENCE_BYTES], const struct stall *stall)
{
	static const char *const phrases[ACTIVITIES] = {
		[RUNNING] = "running", [RUNNABLE] = "waiting for a CPU", [BLOCKED] = "blocked"
	};
	int64_t stall_ns = stall->until_ns - stall->from_ns;
	int64_t held_ns = stall->ns[RUNNING] + stall->ns[RUNNABLE] + stall->ns[BLOCKED];
	const char *separator = ": ";

	sentence_add(to, " was here for about %.0f of %.0f ms", ms(held_ns), ms(stall_ns));
	for (enum thread_activity activity = 0; activity < ACTIVITIES; activity++) {
		if (stall->ns[activity] < held_ns / 20)
			continue;
		sentence_add(to, "%s%.0f%% %s", separator,
			     100 * ms(stall->ns[activity]) / ms(held_ns), phrases[activity]);
		separator = ", ";
	}
}

void stall_describe(const struct stall *stall, char to[SENTENCE_BYTES])
{
	const struct name *innermost = stall->frame->name;

	*to = '\0';
	word_thread(to, stall);
	word_times(to, stall);
	sentence_add(to, ".");
	if (!innermost->file && !strcmp(innermost->text, GARBAGE_FRAME))
		sentence_add(to, " Python was collecting garbage, which stops all of its threads. "
				 "gc.freeze() after start-up makes each collection shorter.");
}
