/* Samples, queues and retries the spans for a collector. */
#include "output/export/otlp.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/table.h"
#include "base/text.h"
#include "base/thread.h"
#include "output/export/otel_variables.h"
#include "output/export/otlp_collector.h"
#include "output/export/otlp_spans.h"
#include "output/output.h"

#define BATCH_BYTES (512 * KIB)
#define MAX_BATCHES 8
#define BATCH_WAIT_NS NS_PER_S
#define MAX_TRIES 4
#define RANDOM_DIGITS 14 /* of a trace id */
#define FIRST_RETRY_NS NS_PER_S
#define MOST_RETRY_NS (30 * NS_PER_S)
#define STOP_WAIT_NS (2 * NS_PER_S)
#define WARNING_GAP_NS (60 * NS_PER_S)

static const struct sampler {
	const char *name;
	double share; /* NAN if a variable sets it */
	bool follows_parent;
} samplers[] = {
	{ "parentbased_always_on", 1, true },
	{ "parentbased_always_off", 0, true },
	{ "parentbased_traceidratio", NAN, true },
	{ "always_on", 1 },
	{ "always_off", 0 },
	{ "traceidratio", NAN },
};

/* The spans of one POST. */
struct batch {
	struct buffer spans;
	int64_t count;
};

struct otlp {
	struct sampler sampler;
	struct collector *collector;
	pthread_t sender;
	bool has_sender;
	_Atomic int64_t give_up_ns; /* INT64_MAX until otlp_stop() */
	struct buffer encoded;
	int64_t next_warning_ns;
	unsigned short jitter[3], chance[3]; /* random states: the sender's, and the sampler's */

	pthread_mutex_t lock; /* guards the members below; never held during a POST */
	pthread_cond_t wakeup;
	struct batch queue[MAX_BATCHES]; /* the oldest first */
	size_t queued;
	struct span_counts counts;
	char problem[PROBLEM_BYTES]; /* not logged yet */
};

static bool is_stopping(const struct otlp *otlp)
{
	return otlp->give_up_ns != INT64_MAX;
}

/*
 * Call with the lock held. Wakes early on otlp_stop() and, with until_full, when a batch is full.
 */
static void pause_for(struct otlp *otlp, int64_t length_ns, bool until_full)
{
	struct timespec due = thread_deadline(length_ns);

	while (!is_stopping(otlp) && !(until_full && otlp->queued > 1))
		if (pthread_cond_clockwait(&otlp->wakeup, &otlp->lock, CLOCK_MONOTONIC, &due))
			break;
}

/* Call with the lock held. Returns how many of the batch's spans the collector accepted. */
static int64_t deliver(struct otlp *otlp, const struct batch *batch)
{
	for (int try = 0; clock_now_ns() < otlp->give_up_ns; try++) {
		bool is_last = try + 1 == MAX_TRIES || is_stopping(otlp);

		pthread_mutex_unlock(&otlp->lock);

		struct delivery delivery = collector_post(otlp->collector, &batch->spans);

		pthread_mutex_lock(&otlp->lock);
		if (*delivery.problem)
			memcpy(otlp->problem, delivery.problem, PROBLEM_BYTES);
		if (delivery.is_accepted)
			return MAX(batch->count - delivery.rejected, 0);
		if (is_last || !delivery.may_retry)
			break;

		/* With jitter, the hosts of a fleet do not all come back at the same moment. */
		int64_t backoff_ns =
			(int64_t)((double)(FIRST_RETRY_NS << try) * (0.5 + erand48(otlp->jitter)));

		pause_for(otlp, MIN(MAX(backoff_ns, delivery.retry_after_ns), MOST_RETRY_NS),
			  false);
	}
	return 0;
}

static void *send_all(void *context)
{
	struct otlp *otlp = context;

	pthread_mutex_lock(&otlp->lock);
	while (otlp->queued || !is_stopping(otlp)) {
		pause_for(otlp, BATCH_WAIT_NS, true);
		if (!otlp->queued)
			continue;

		struct batch batch = otlp->queue[0];

		memmove(otlp->queue, otlp->queue + 1, --otlp->queued * sizeof(batch));

		int64_t sent = deliver(otlp, &batch);

		otlp->counts.sent += sent;
		otlp->counts.dropped += batch.count - sent;
		buffer_free(&batch.spans);
	}
	pthread_mutex_unlock(&otlp->lock);
	return NULL;
}

static int choose_sampler(struct sampler *sampler)
{
	const char *name = otel_variable("OTEL_TRACES_SAMPLER") ?: samplers->name;
	const char *share = otel_variable("OTEL_TRACES_SAMPLER_ARG") ?: "1";
	char *rest = "";

	for (size_t i = 0; i < ARRAY_SIZE(samplers); i++)
		if (!strcasecmp(name, samplers[i].name))
			*sampler = samplers[i];
	if (!sampler->name)
		return log_error(
			-EDESTADDRREQ,
			"OTEL_TRACES_SAMPLER cannot be '%s'; give always_on, always_off or "
			"traceidratio, with or without parentbased_ before it",
			name);
	if (isnan(sampler->share))
		sampler->share = strtod(share, &rest);
	if (*rest || !(sampler->share >= 0 && sampler->share <= 1))
		return log_error(-EDESTADDRREQ,
				 "OTEL_TRACES_SAMPLER_ARG cannot be '%s'; give a share from 0 to 1",
				 share);
	return 0;
}

int otlp_open(const char *url, const char *version, struct otlp **otlp)
{
	struct otlp *new = xzalloc(sizeof(*new));
	int error = choose_sampler(&new->sampler) ?:
			    collector_open(url, version, &new->give_up_ns, &new->collector);

	if (error) {
		free(new);
		return error;
	}
	new->give_up_ns = INT64_MAX;
	memcpy(new->jitter, &table_seed, sizeof(new->jitter));
	memcpy(new->chance, &table_seed, sizeof(new->chance));
	pthread_mutex_init(&new->lock, NULL);
	pthread_cond_init(&new->wakeup, NULL);
	*otlp = new;
	return 0;
}

int otlp_start(struct otlp *otlp)
{
	int error = thread_start(&otlp->sender, send_all, otlp);

	otlp->has_sender = !error;
	if (error)
		return log_error(error, "cannot start a thread: %s; check ulimit -a",
				 strerror(-error));
	return 0;
}

/* A share goes by the trace id's last 56 bits, so that all who sample a trace agree. */
static bool is_sampled(struct otlp *otlp, const struct record *record)
{
	const char *trace = record->text[F_TRACE_ID];

	if (record->parent_id && otlp->sampler.follows_parent)
		return strtol(strchr(record->parent_id, '-') + 1, NULL, 16) & 1;
	if (!trace || strlen(trace) < RANDOM_DIGITS)
		return erand48(otlp->chance) < otlp->sampler.share;
	return strtoull(strchr(trace, '\0') - RANDOM_DIGITS, NULL, 16) >=
	       (uint64_t)ldexp(1 - otlp->sampler.share, 4 * RANDOM_DIGITS);
}

void otlp_take(struct otlp *otlp, const struct record *record, const struct run *run)
{
	if (!is_sampled(otlp, record) || !known(record->number[F_START_TIME]))
		return;
	otlp->encoded.size = 0;

	int64_t count = spans_append(&otlp->encoded, record, run);

	pthread_mutex_lock(&otlp->lock);

	struct batch *batch = otlp->queued ? &otlp->queue[otlp->queued - 1] : NULL;

	if (!batch || batch->spans.size + otlp->encoded.size > BATCH_BYTES) {
		batch = otlp->queued < MAX_BATCHES ? &otlp->queue[otlp->queued++] : NULL;
		if (batch)
			*batch = (struct batch){};
		pthread_cond_signal(&otlp->wakeup);
	}
	if (batch) {
		buffer_append(&batch->spans, otlp->encoded.data, otlp->encoded.size);
		batch->count += count;
	} else {
		otlp->counts.dropped += count;
		if (!*otlp->problem)
			snprintf(otlp->problem, PROBLEM_BYTES,
				 "it is too slow, and the queue is full");
	}
	pthread_mutex_unlock(&otlp->lock);
}

struct span_counts otlp_poll(struct otlp *otlp)
{
	char problem[PROBLEM_BYTES];

	pthread_mutex_lock(&otlp->lock);

	struct span_counts counts = otlp->counts;

	memcpy(problem, otlp->problem, PROBLEM_BYTES);
	*otlp->problem = '\0';
	pthread_mutex_unlock(&otlp->lock);
	if (*problem && clock_now_ns() >= otlp->next_warning_ns) {
		otlp->next_warning_ns = clock_now_ns() + WARNING_GAP_NS;
		log_line("cannot send spans to %s: %s; check the collector's OTLP/HTTP receiver",
			 collector_name(otlp->collector), problem);
	}
	return counts;
}

void otlp_stop(struct otlp *otlp)
{
	if (!otlp)
		return;
	pthread_mutex_lock(&otlp->lock);
	otlp->give_up_ns = clock_now_ns() + STOP_WAIT_NS;
	pthread_cond_signal(&otlp->wakeup);
	pthread_mutex_unlock(&otlp->lock);
	if (otlp->has_sender)
		pthread_join(otlp->sender, NULL);

	struct span_counts counts = otlp_poll(otlp);

	if (counts.sent || counts.dropped)
		log_line("sent %" PRId64 " span%s to %s, and dropped %" PRId64 ".", counts.sent,
			 plural(counts.sent), collector_name(otlp->collector), counts.dropped);
	collector_close(otlp->collector);
	buffer_free(&otlp->encoded);
	free(otlp);
}
