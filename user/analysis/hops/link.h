/*
 * Ties each call to the request that it became at the next hop that was traced. Three methods run
 * in turn, the surest first:
 *
 * 1. By the reply's id. All the hops with one id are one request. The client is outermost and the
 *    engine innermost, and of two proxies the one that waited longer is outside the other. An id
 *    that two requests had at the same hop is not used.
 * 2. By X-Request-Id, in the same way, for the hops that are left.
 * 3. By shape and time, as in analysis/matching.h, for hops with no usable reply id. A request that
 *    failed seldom has one. These links are only inferred.
 *
 * A prefill server's request is tied to the decode server's by the id that the two share.
 */
#pragma once

#include "analysis/hops/table.h"

/* Links the fresh hops. */
void link_fresh(struct hops *hops, int64_t now_ns, bool is_last);
