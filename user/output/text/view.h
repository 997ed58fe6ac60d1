/*
 * The live view: rolling percentiles below the list of requests on a terminal. The view is drawn
 * below the cursor, and the cursor then moves back up. So wiping the view never wipes other output.
 */
#pragma once

#include "output/output.h"

struct view;

/* Returns NULL if the output is not a capable terminal. The output must outlive the view. */
struct view *view_new(const struct output *output);
/* The functions below accept a NULL view. */
void view_free(struct view *view);
void view_add(struct view *view, const struct record *record);
/* Erases the view, which is the context. Call this before printing anything else. */
void view_wipe(void *context);
void view_refresh(struct view *view, int64_t now_ns);
