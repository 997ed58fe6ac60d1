/*
 * Turns the records of captures into a workload, and says what it left out.
 *
 * A request is replayed if its prompt's length is known and it got a token. One that was cut short
 * asks for the tokens that it got. Several captures are merged by their wall clocks.
 */
#pragma once

#include "client/replay/workload.h"
#include "timeline/timeline.h"

/* All zeros is empty. */
struct captured {
	struct buffer records; /* struct captured_record */
	struct buffer periods; /* struct captured_period, one for each capture */
	char *model;	       /* the first that a record named */
	bool has_more_models;
	int error; /* logged */
};

/* A record_handler, whose context is a struct captured. */
bool captured_take(void *context, const struct record *record, const struct run *run);
/* Call this after each capture's last record. */
void captured_end_run(struct captured *captured, const struct run *run);
/*
 * name is what messages call the input. Returns a logged error, or else the workload has at least
 * one request. The caller frees workload->requests.
 */
int captured_finish(struct captured *captured, const char *name, struct replay_workload *workload);
void captured_free(struct captured *captured);
