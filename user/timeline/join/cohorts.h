/*
 * Narrows down which group is whose, by counting a front end's requests against the groups of jobs
 * that it submits.
 *
 * A cohort is the requests that were read, and the groups that were submitted, between two moments
 * at which the front end held no unsubmitted request. So a request's group is in the request's own
 * cohort, and under light load it is the only group there.
 *
 * This needs the count of unsubmitted requests to be right, and two things spoil it. A client that
 * leaves early may or may not get a job, and a job can come from a request that ttft did not see.
 * After either, the count is distrusted. It is trusted again when a cohort that opened well
 * afterwards is confirmed, which means that other evidence joined each of its requests to a group
 * in that same cohort. A long time with no waiting request restores the trust too.
 */
#pragma once

#include "base/base.h"

/* Nearly every request is submitted within this time of being read. */
#define LONG_PREPROCESS_NS (5 * NS_PER_S)

struct cohort {
	int references;
	int64_t opened_ns;
	bool is_closed, was_sure; /* was_sure: the count was trusted when it closed */
	int64_t requests;	  /* not joined, with or without a record */
	int64_t connected;	  /* those of them whose client is still there */
	int64_t last_left_ns;
	struct group *groups; /* unclaimed, by next_in_cohort; job_groups.c keeps this */
	bool is_abandoned;    /* its groups have been marked as abandoned */
};

/* All zeros is a front end that holds no request. */
struct cohorts {
	struct cohort *open; /* NULL while nothing is unsubmitted */
	int64_t unsubmitted;
	int64_t waiting; /* open requests that are not joined */
	int64_t surplus; /* groups with no request; 0 if the distrust has other reasons */
	bool is_distrusted, has_been_confirmed;
	int64_t distrusted_ns, sure_since_ns;
	int64_t invalid_until_ns; /* no cohort that opened by then is trusted */
};

/* These two return a reference, for cohort_release(). A group may get NULL. */
struct cohort *cohorts_add_request(struct cohorts *cohorts, int64_t now_ns);
struct cohort *cohorts_add_group(struct cohorts *cohorts, int64_t now_ns);
/* cohort may be NULL. */
void cohort_release(struct cohort *cohort);
void cohorts_free(struct cohorts *cohorts);

/* A request has been joined to a group. These are the cohorts of the two. */
void cohorts_join(struct cohorts *cohorts, struct cohort *of_request, const struct cohort *of_group,
		  int64_t now_ns);

enum submission { NEVER_SUBMITTED, MAYBE_SUBMITTED, SURELY_SUBMITTED };
/* A request has got its record without being joined. */
void cohorts_give_up(struct cohorts *cohorts, struct cohort *cohort, enum submission submission,
		     int64_t now_ns);

/* Something has shown that the count was wrong. */
void cohorts_miscount(struct cohorts *cohorts, int64_t now_ns);
/* A request had this many groups besides its first. If that is the surplus, the count was right. */
void cohorts_explain_surplus(struct cohorts *cohorts, int64_t groups, int64_t now_ns);
/* Requests or groups may have gone unseen. */
void cohorts_miss_events(struct cohorts *cohorts, int64_t now_ns);

/* Whether the cohort's requests can only have groups of the same cohort. cohort may be NULL. */
bool cohort_is_sure(const struct cohorts *cohorts, const struct cohort *cohort);
