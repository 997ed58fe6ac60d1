/*
 * Follows a request across captures: from its client, through its proxies, to the server that ran
 * it. Each of those is a hop, and each hop makes a record of its own.
 *
 * A record must know its other hops when it is handed out, so the events go through two timelines:
 *
 * 1. A scout timeline runs ahead, and each of its records leaves a small struct hop: hops/table.h.
 *    Several captures are scouted whole first. A live trace, or a single capture, is scouted half a
 *    second ahead: session/lookahead.h.
 * 2. hops_link() ties each call to the request that it became at the next hop: hops/link.h. Within
 *    a proxy, the timeline has already tied the request to its calls: timeline/forwarding.h.
 * 3. hops_annotate() takes each record of the real timeline. It names the record's caller, and adds
 *    the causes that only other replicas can show: hops/fleet.h. The innermost hop that was traced
 *    counts the request, and gets a second record that is joined from all the hops: hops/join.h.
 *
 * A time is only ever a difference of two durations, so the hosts' clocks need not agree.
 */
#pragma once

#include "analysis/hops/path.h"
#include "diagnose/blame.h"
#include "timeline/timeline.h"

/* With is_live, only the latest hops are kept, and all sources have one clock. */
struct hops *hops_new(bool is_live);
void hops_free(struct hops *hops);
/* Sets is_wanted on the path of each request that has this id. The text must last. */
void hops_want(struct hops *hops, const char *id);

/* A source is one capture, or one server of a live trace. It lasts as long as the hops. */
struct hop_source *hops_add_source(struct hops *hops);
void hops_end_source(struct hop_source *source);
size_t hops_running_sources(const struct hop_source *source);

/* A timeline whose records become the source's hops. Give it events only through hops_scout(). */
struct timeline *hops_new_scout(struct hop_source *source);
void hops_scout(struct hop_source *source, struct timeline *scout, const struct event *event);
/* The scout will miss the events from now on, until it is given one again. */
void hops_rest(struct hop_source *source, struct timeline *scout);
/* Links the hops that are new. now_ns is on the clock of the events, and matters only if live. */
void hops_link(struct hops *hops, int64_t now_ns, bool is_last);

/* The storage behind what hops_annotate() returns. */
struct annotation {
	struct record own, joined;
	struct blame own_blame, joined_blame;
	struct hop_path path;
	char caller_id[RECORD_ID_BYTES];
};

/* Returns the record itself if there is nothing to add, and otherwise a copy in `to`. */
const struct record *hops_annotate(struct hop_source *source, const struct record *record,
				   struct annotation *to);
