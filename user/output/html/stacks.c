/*
 * Writes "requests", which has [id, sentence, stack] for each request, and "stacks", the list that
 * the last of those indexes. One stall delays many requests, so each stack is written only once.
 */
#include "output/html/stacks.h"

#include "analysis/profile/hot.h"
#include "output/calls.h"
#include "output/stall.h"

static int64_t index_of(struct buffer *stacks, const struct frame *innermost)
{
	int64_t index = 0;

	FOR_EACH_ITEM (const struct frame *const, stack, stacks) {
		if (*stack == innermost)
			return index;
		index++;
	}
	buffer_append(stacks, &innermost, sizeof(void *));
	return index;
}

static void put_request(struct json *json, const struct stall *stall, struct buffer *stacks)
{
	char sentence[SENTENCE_BYTES];

	stall_describe(stall, sentence);
	json_begin_array(json, NULL);
	json_text(json, NULL, stall->request);
	json_text(json, NULL, sentence);
	json_count(json, NULL, index_of(stacks, stall->frame));
	json_end(json);
}

void html_stacks_put(struct json *json, const char *key, const struct profile *profile)
{
	const struct buffer *stalls = profile ? profile_stalls(profile) : &(struct buffer){};
	struct buffer stacks = {};
	char title[CALL_TITLE_BYTES];

	json_begin_object(json, key);
	json_begin_lines(json, "requests");
	FOR_EACH_ITEM (const struct stall, stall, stalls)
		if (stall->frame)
			put_request(json, stall, &stacks);
	json_end(json);
	json_begin_lines(json, "stacks");
	FOR_EACH_ITEM (const struct frame *const, stack, &stacks) {
		json_begin_array(json, NULL);
		FOR_EACH_CALL (frame, *stack)
			json_text(json, NULL, call_title(title, frame->name));
		json_end(json);
	}
	json_end(json);
	json_end(json);
	buffer_free(&stacks);
}
