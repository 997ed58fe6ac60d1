/*
 * The live view, below the list of requests on a terminal: what each server has in hand now, and
 * rolling percentiles. The view is drawn below the cursor, and the cursor then moves back up. So
 * wiping the view never wipes other output.
 */
#pragma once

#include "output/output.h"

struct view;

/*
 * Returns NULL if fd is not a capable terminal. The output must outlive the view, which keeps its
 * width up to date.
 */
struct view *view_new(struct output *output, int fd);
/* The functions below accept a NULL view. */
void view_free(struct view *view);
void view_add(struct view *view, const struct record *record);
/* Erases the view, which is the context. Call this before printing anything else. */
void view_wipe(void *context);
/* Takes a buffer of struct server_now. */
void view_set_servers(struct view *view, const struct buffer *servers);
/* Call this on every tick. may_draw is false while the terminal is behind. */
void view_refresh(struct view *view, int64_t now_ns, bool may_draw);
