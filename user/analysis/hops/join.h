/*
 * Makes one record of a request from all its hops.
 *
 * It is the innermost hop's record, with the outermost hop's TTFT, outcome and peer. Each proxy
 * adds its own parts and its network, and a prefill server that came first adds its queue and
 * prefill. What then is left of the TTFT is `between`. So the time of a hop that was not traced is
 * there, and in no other hop's parts.
 */
#pragma once

#include "analysis/hops/path.h"

/* `own` is the record of the path's innermost hop. False if there is nothing to join. */
bool join_hops(struct record *joined, const struct record *own, const struct hop_path *path);

/* The place in the path of the outermost hop whose wait is known. Those outside it are not used. */
size_t join_top(const struct hop_path *path);
/* Of a prefill server's time, what is left after its first sample. */
int64_t prefill_reply_us(const struct hop *prefill);
