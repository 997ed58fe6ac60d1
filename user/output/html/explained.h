/*
 * The requests that a page explains, as `ttft explain` would, for its blockers.js.
 *
 * An explanation can be built only while its record is new, and is far larger than the record. So
 * the page has them for the slowest requests of each kind, the most stalled streams and each
 * cause's worst request, cut down to what is drawn.
 */
#pragma once

#include "output/json/writer.h"
#include "output/output.h"

struct html_explained;

struct html_explained *html_explained_new(void);
void html_explained_free(struct html_explained *explained);
/* Takes every record of a timeline, since one that the page leaves out can still be a blocker. */
void html_explained_take_other(struct html_explained *explained, const struct record *other);
/* Takes a record of the page. */
void html_explained_add(struct html_explained *explained, const struct record *record);
void html_explained_put(struct json *json, const char *key, struct html_explained *explained,
			const struct output *output);
