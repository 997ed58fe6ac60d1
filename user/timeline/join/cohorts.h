/*
 * Counts a front end's requests against the groups of jobs that it submits.
 *
 * A cohort is the requests read, and the groups submitted, between two moments at which the front
 * end held no unsubmitted request. So a request's group is in its own cohort, and under light load
 * it is the only one there.
 *
 * That needs the count of unsubmitted requests to be right, and two things spoil it. A client that
 * leaves early may or may not get a job. And a job can come from a request that ttft did not see.
 * After either, the count is in doubt, and no cohort is believed until one that opened well after
 * it is confirmed: each of its requests was joined, by other evidence, to a group of the same
 * cohort.
 */
#pragma once

#include "base/base.h"

/* A request is mostly submitted within this time of being read. */
#define LONG_PREPROCESS_NS (5 * NS_PER_S)

struct cohort {
	int references;
	int64_t opened_ns;
	bool is_closed, was_sure; /* the second, of the count when it closed */
	int64_t requests;	  /* those that are not joined, final ones too */
	int64_t connected;	  /* those of them whose client has not left */
	int64_t last_left_ns;
	struct group *groups; /* the unclaimed ones, by next_in_cohort */
	bool is_abandoned;    /* its groups have been told that they run for nobody */
};

/* All zeros is a front end that holds no request. */
struct cohorts {
	struct cohort *open; /* NULL while nothing is unsubmitted */
	int64_t unsubmitted;
	int64_t waiting; /* open requests that are not joined */
	int64_t surplus; /* groups that no request was left for; 0 if the doubt has other reasons */
	bool is_distrusted, has_been_confirmed;
	int64_t distrusted_ns, sure_since_ns;
	int64_t invalid_until_ns; /* the count proved wrong, so no cohort that opened by then is
				  believed */
};

/* Each of these two returns a cohort that the caller now holds. A group may get NULL. */
struct cohort *cohorts_add_request(struct cohorts *cohorts, int64_t now_ns);
struct cohort *cohorts_add_group(struct cohorts *cohorts, int64_t now_ns);
/* cohort may be NULL. */
void cohort_release(struct cohort *cohort);
void cohorts_free(struct cohorts *cohorts);

/* A request of the first cohort has been joined to a group of the second. */
void cohorts_join(struct cohorts *cohorts, struct cohort *of_request, const struct cohort *of_group,
		  int64_t now_ns);

enum submission { NEVER_SUBMITTED, MAYBE_SUBMITTED, SURELY_SUBMITTED };
/* A request is final, and was not joined. */
void cohorts_give_up(struct cohorts *cohorts, struct cohort *cohort, enum submission submission,
		     int64_t now_ns);

/* Something has shown that the count was wrong. */
void cohorts_miscount(struct cohorts *cohorts, int64_t now_ns);
/* A request has turned out to have had that many groups besides its first. */
void cohorts_explain_surplus(struct cohorts *cohorts, int64_t groups, int64_t now_ns);
/* Requests or groups may have gone unseen. */
void cohorts_miss_events(struct cohorts *cohorts, int64_t now_ns);

/* Whether the groups of its requests can only be its own. cohort may be NULL. */
bool cohort_is_sure(const struct cohorts *cohorts, const struct cohort *cohort);
