/*
 * The documents of ttft report and ttft compare. Both begin with "requests", which is written a
 * record at a time. The HTML page embeds the same documents, with that array empty.
 */
#pragma once

#include "output/comparison.h"
#include "output/json/writer.h"

/* Closes "requests", and returns the writer, which is then inside the document's object. */
struct json *json_after_requests(struct output *output);

/* These add the members that follow "requests". */
void json_report_members(struct json *json, const struct totals *totals, bool lists_pairs);
void json_comparison_members(struct json *json, const struct compared *comparison);
