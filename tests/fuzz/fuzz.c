/* Helpers for the fuzz targets. */
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "analysis/stages.h"
#include "capture/merger.h"
#include "tests/sums.h"
#include "timeline/timeline.h"

static struct timeline *timeline;
static struct merger *merger;

bool fuzz_next_step(struct bytes *input, struct step_head *head, struct bytes *copy)
{
	size_t head_bytes = strlen(STEP_MARK) + sizeof(*head);

	if (input->size < head_bytes)
		return false;
	memcpy(head, input->data + strlen(STEP_MARK), sizeof(*head));

	const char *data = input->data + head_bytes, *end = input->data + input->size;
	const char *next = memmem(data, end - data, STEP_MARK, strlen(STEP_MARK)) ?: end;

	/* A copy of the exact size lets the sanitizer see a read past the end. */
	*copy = (struct bytes){ memcpy(xzalloc(next - data), data, next - data), next - data };
	*input = (struct bytes){ next, end - next };
	return true;
}

char *fuzz_file(const void *data, size_t size)
{
	static char paths[2][32];
	static int fds[2], turn;
	int *fd = &fds[turn = !turn];

	if (!*fd)
		snprintf(paths[turn], sizeof(*paths), "/proc/self/fd/%d",
			 *fd = memfd_create("input", 0));
	if (ftruncate(*fd, 0) || pwrite(*fd, data, size, 0) != (ssize_t)size)
		abort();
	return paths[turn];
}

static bool check_record(void *context, const struct record *record, const struct run *run)
{
	(void)context, (void)run;
	if (!record_adds_up(record))
		abort();
	return true;
}

static void take_event(void *context, const struct event *event)
{
	(void)context;
	timeline_take(timeline, event);
}

struct event_sink fuzz_start_timeline(void)
{
	/* The merger is reused, since it is large and each run leaves it empty. */
	merger = merger ?: merger_new((struct event_sink){ take_event });
	timeline = timeline_with_stages(check_record, NULL);
	return merger_input(merger);
}

void fuzz_finish_timeline(void)
{
	merger_release(merger, INT64_C(1) << 62);
	timeline_pending(timeline);
	timeline_finish(timeline);
	timeline_free(timeline);
}
