/* A union of intervals, which come roughly in order. All zeros is an empty one. */
#pragma once

#include "base/buffer.h"

struct cover {
	struct buffer intervals;
};

/* Returns how much of it was not covered before. */
int64_t cover_add(struct cover *cover, int64_t from_ns, int64_t until_ns);
int64_t cover_within(const struct cover *cover, int64_t from_ns, int64_t until_ns);
/* It may drop what ended before then. */
void cover_forget(struct cover *cover, int64_t before_ns);
void cover_free(struct cover *cover);
