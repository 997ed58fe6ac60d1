/*
 * Turns a request into its record, and splits its time to first token into parts.
 *
 * 1. Up to nine moments of the request's life are collected: enum mark, in request_context.h.
 *    Sockets give the first three and the last two. The request's job gives the four between.
 * 2. The engine's stamps are moved to the host's clock. Stamps that cannot be true of this request,
 *    such as a start before it was read, are dropped. GPU records, if there are any, refine the
 *    start and give the end of the prefill.
 * 3. The moments are forced into order, and rounded to microseconds. Each part is then the time
 *    from one moment to the next, so the parts add up to the TTFT exactly.
 * 4. Some time is moved between parts. An upload that the server held back is socket wait. Time
 *    spent preempted is engine wait, not prefill. Withheld time comes out of postprocess
 *    (withheld.h), and deferred time out of engine wait (deferral.h).
 * 5. A component is the sum of its parts. A part with an unknown end is null, and what the
 *    components leave of the TTFT is unattributed.
 *
 * A figure that rests on a guess is listed in the record as estimated.
 */
#pragma once

#include "timeline/request.h"

/*
 * Fills in all of the record but its id, start time, host and cause. Also fills in the context,
 * from which the cause is found.
 */
void request_split(const struct request *request, struct jobs *jobs, int64_t now_ns,
		   struct record *record, struct request_context *context);
