/*
 * The live view: rolling percentiles under the rows on a terminal. It is drawn below the cursor,
 * which then goes back up, so that whatever is printed next is never wiped with it.
 */
#pragma once

#include "output/output.h"

struct view;

/* NULL if the output is not a terminal that can show it. It must outlast the view. */
struct view *view_new(const struct output *output);
/* These all take NULL. */
void view_free(struct view *view);
void view_add(struct view *view, const struct record *record);
/* Call it with the view before printing. */
void view_wipe(void *context);
void view_refresh(struct view *view, int64_t now_ns);
