/* A source of hops is one capture, or one server of a live trace. This says what it is. */
#pragma once

#include "analysis/hops/load.h"
#include "analysis/hops/tally.h"
#include "timeline/run.h"

#define SOURCE_NAME_BYTES 96
#define SOURCE_MODELS 4
#define MAX_ENDED_SOURCES 16 /* of a live trace, whose figures are kept */

struct slowness {
	double times; /* as long as the twin's steps, or NAN */
	const struct hop_source *twin;
};

struct hop_source {
	struct hops *hops;
	size_t number; /* from 0 */
	uint32_t run_id;
	enum serving_role role;	     /* of its latest request, or 0 */
	const struct engine *engine; /* or NULL */
	char *proxy, *host;	     /* as in struct run */
	int64_t pid, port, tensor_parallel, wall_offset_ns;
	/* The first source that called it, and the least by which a call seemed to come later. */
	const struct hop_source *caller;
	int64_t after_caller_us;
	uint64_t models[SOURCE_MODELS]; /* hashes of the first that it served, or 0 */
	int64_t called;			/* link.c: the successes that are linked to a caller */
	int64_t requests, successes, failures; /* that it served */
	int64_t forwarded;		       /* those of them that it passed on */
	bool has_ended, has_rested;	       /* see hops_rest() */

	/* Each of these is written only by the module that is named beside it. */
	struct replica_load load;	    /* load.c */
	struct hop_tally tally;		    /* tally.c */
	int64_t grew, shrank, judged_steps; /* fleet.c */
	struct slowness slowness;	    /* fleet.c, as it was at judged_steps */
};

void source_describe(struct hop_source *source, const struct run *run);
void source_take_record(struct hop_source *source, const struct record *record);
void source_note_caller(struct hop_source *source, const struct hop_source *caller,
			int64_t later_us);
void source_free(struct hop_source *source);

bool sources_are_on_one_host(const struct hop_source *one, const struct hop_source *other);
/* Two captures can be of one server, at different times. */
bool sources_are_one_server(const struct hop_source *one, const struct hop_source *other);
/* Sets how far the other's clock is ahead of the one's. If nothing shows that, it is 0 and false.
 */
bool sources_compare_clocks(const struct hop_source *one, const struct hop_source *other,
			    int64_t *ahead_us);

/* Such as "vLLM" or "LiteLLM". NULL if it is not known. */
const char *source_program(const struct hop_source *source);
/* Such as "vLLM (pid 4121 on gpu-3)". It is safe to print. Returns `to`. */
char *source_name(char to[SOURCE_NAME_BYTES], const struct hop_source *source);

static inline bool source_is_proxy(const struct hop_source *source)
{
	return source->proxy || source->forwarded;
}

static inline bool source_is_replica(const struct hop_source *source)
{
	return source->engine || (source->requests && !source_is_proxy(source));
}
