/* Follows each server's steps and jobs, and keeps the peaks. All times here are Unix times. */
#include "output/html/load.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "analysis/filter.h"
#include "output/html/packed.h"
#include "timeline/jobs.h"

/* A silence is shown if it is this long, and this many times as long as the engine's usual step. */
#define LEAST_SILENCE_MS 500
#define LEAST_SILENCE_STEPS 10
#define LEAST_TIMED_STEPS 20 /* to know the usual step */
/* A step whose stamp is older than this when it is read must be dated by another host's clock. */
#define MOST_LAG_NS (60 * NS_PER_S)
#define NO_FIGURE (-1)

/* The first three are levels, which hold until they are set again. */
enum figure { FIGURE_RUNNING, FIGURE_WAITING, FIGURE_KV, LEVELS, FIGURE_SILENCE = LEVELS, FIGURES };

struct track {
	int64_t rank; /* UNKNOWN in the server's own track */
	int64_t levels[LEVELS], levels_since_ns;
	int64_t silent_since_ns; /* UNKNOWN while no step is due */
	int32_t peaks[FIGURES][LOAD_BINS];
	struct track *next;
};

struct server {
	/* A run's address is used again once its server has gone, so the id is compared too. */
	const struct run *run;
	uint32_t run_id;
	int64_t wall_offset_ns, now_ns;
	const struct engine_traits *traits;
	bool is_busy, has_steps;
	int64_t timed_steps;
	double log_step_ms; /* summed over them, for a mean that a few stalls hardly move */

	struct period period; /* that the bins may cover */
	int64_t bin_ns;
	size_t bins_used;
	struct track *tracks; /* the server's own, and then its ranks' in order */
	struct server *next;
};

struct html_load {
	struct server *servers; /* the newest first */
	size_t track_count;
	bool is_partial;
};

struct html_load *html_load_new(void)
{
	return xzalloc(sizeof(struct html_load));
}

void html_load_free(struct html_load *load)
{
	struct server *server, *next_server;
	struct track *track, *next_track;

	LL_FOREACH_SAFE (load->servers, server, next_server) {
		LL_FOREACH_SAFE (server->tracks, track, next_track)
			free(track);
		free(server);
	}
	free(load);
}

static void merge_bins(struct server *server)
{
	for (struct track *track = server->tracks; track; track = track->next) {
		for (enum figure figure = 0; figure < FIGURES; figure++) {
			int32_t *peaks = track->peaks[figure];

			for (size_t bin = 0; bin < LOAD_BINS; bin++)
				peaks[bin] = bin < LOAD_BINS / 2 ?
						     MAX(peaks[2 * bin], peaks[2 * bin + 1]) :
						     NO_FIGURE;
		}
	}
	server->bin_ns *= 2;
	server->bins_used = (server->bins_used + 1) / 2;
}

/* Raises a figure to at least this value in each bin that the span touches. */
static void raise_peaks(struct server *server, int32_t *peaks, struct period span, int64_t value)
{
	int64_t origin_ns = server->period.from_ns;
	int64_t from_ns = MAX(span.from_ns, origin_ns),
		until_ns = MIN(span.until_ns, server->period.until_ns);

	if (value < 0 || from_ns > until_ns || until_ns - origin_ns < 0)
		return;
	while ((until_ns - origin_ns) / server->bin_ns >= LOAD_BINS)
		merge_bins(server);

	size_t last = (until_ns - origin_ns) / server->bin_ns;

	for (size_t bin = (from_ns - origin_ns) / server->bin_ns; bin <= last; bin++)
		peaks[bin] = (int32_t)MAX(peaks[bin], MIN(value, INT32_MAX));
	server->bins_used = MAX(server->bins_used, last + 1);
}

static void set_levels(struct server *server, struct track *track, int64_t time_ns, int64_t running,
		       int64_t waiting, int64_t kv_permille)
{
	const int64_t levels[LEVELS] = { running, waiting, kv_permille };
	struct period held = { track->levels_since_ns, MAX(time_ns, track->levels_since_ns) };

	for (enum figure figure = 0; figure < LEVELS; figure++)
		raise_peaks(server, track->peaks[figure], held, track->levels[figure]);
	memcpy(track->levels, levels, sizeof(levels));
	track->levels_since_ns = held.until_ns;
}

/* Ends the track's silence. Another begins at once if a further step is due. */
static void break_silence(struct server *server, struct track *track, int64_t time_ns,
			  bool is_step_due)
{
	struct period silence = { track->silent_since_ns, time_ns };
	int64_t length_ms = (time_ns - silence.from_ns) / NS_PER_MS;

	if (known(silence.from_ns) && length_ms >= LEAST_SILENCE_MS)
		raise_peaks(server, track->peaks[FIGURE_SILENCE], silence, length_ms);
	track->silent_since_ns = is_step_due ? MAX(time_ns, silence.from_ns) : UNKNOWN;
}

/* Finds or adds a track. NULL if there is no room. */
static struct track *track_of(struct html_load *load, struct server *server, int64_t rank)
{
	struct track **place = &server->tracks;

	while (*place && (*place)->rank < rank)
		place = &(*place)->next;
	if (*place && (*place)->rank == rank)
		return *place;
	if (load->track_count == MAX_LOAD_TRACKS) {
		load->is_partial = true;
		return NULL;
	}

	struct track *track = xzalloc(sizeof(*track));

	*track = (struct track){
		rank, { UNKNOWN, UNKNOWN, UNKNOWN }, UNKNOWN, UNKNOWN, .next = *place
	};
	memset(track->peaks, NO_FIGURE, sizeof(track->peaks));
	load->track_count++;
	return *place = track;
}

static struct server *find_server(const struct html_load *load, const struct run *run)
{
	struct server *server = load->servers;

	while (server && (server->run != run || server->run_id != run->id))
		server = server->next;
	return server;
}

static const struct engine_traits *traits_of(const struct jobs *jobs)
{
	for (const struct front_end *each = jobs->front_ends.all; each; each = each->hh.next)
		if (each->engine->name)
			return &each->engine->traits;
	return &engine_or_default(NULL)->traits;
}

/* The bins start when the engine is first seen at work, which may be long after the run did. */
static struct server *add_server(struct html_load *load, const struct filter *filter,
				 const struct run *run, const struct jobs *jobs)
{
	if (load->track_count == MAX_LOAD_TRACKS) {
		load->is_partial = true;
		return NULL;
	}

	struct server *server = xzalloc(sizeof(*server));

	*server = (struct server){ run,
				   run->id,
				   run->start_unix_ns - jobs->first_ns,
				   .traits = traits_of(jobs),
				   .period = filter_period(filter, run->start_unix_ns),
				   .bin_ns = NS_PER_MS };
	server->period.from_ns = MAX(server->period.from_ns, jobs->now_ns + server->wall_offset_ns);
	track_of(load, server, UNKNOWN);
	LL_PREPEND(load->servers, server);
	return server;
}

static void note_step(struct server *server, int64_t end_ns)
{
	int64_t start_ns = server->tracks->silent_since_ns;

	if (known(start_ns) && end_ns - start_ns >= NS_PER_MS) {
		server->timed_steps++;
		server->log_step_ms += log((double)(end_ns - start_ns) / NS_PER_MS);
	}
	server->has_steps = true;
	break_silence(server, server->tracks, end_ns, server->is_busy);
}

/* If an engine's steps are not seen at all, its silences say nothing. */
static double least_silence_ms(const struct server *server)
{
	if (!server->has_steps)
		return INFINITY;
	if (server->timed_steps < LEAST_TIMED_STEPS)
		return 0;
	return LEAST_SILENCE_STEPS * exp(server->log_step_ms / (double)server->timed_steps);
}

static void take_step(struct html_load *load, struct server *server, const struct event *event,
		      const struct jobs *jobs)
{
	const typeof(event->step) *step = &event->step;
	int64_t lag_ns = event->time_ns - (step->stamp_ns - jobs->steps.clock_offset_ns);
	int64_t end_ns = server->now_ns - (lag_ns >= 0 && lag_ns < MOST_LAG_NS ? lag_ns : 0);

	note_step(server, end_ns);

	/* Each front end gets its own message about a step, and only one has the statistics. */
	struct track *track =
		known(step->running) ? track_of(load, server, MAX(step->rank, 0)) : NULL;

	if (!track)
		return;
	/* Only an engine that reports its queue is sure to report that a rank has gone idle. */
	break_silence(server, track, end_ns,
		      known(step->waiting) && (step->running > 0 || step->waiting > 0));
	set_levels(server, track, end_ns,
		   server->traits->running_counts_batches ? step->members : step->running,
		   step->waiting,
		   known(step->kv_usage_ppm) ? (step->kv_usage_ppm + 500) / 1000 : UNKNOWN);
}

/* If an engine reports no steps, its running jobs are those that got a token together. */
static void take_inferred_step(struct html_load *load, struct server *server,
			       const struct jobs *jobs)
{
	const struct step *step = steps_before(&jobs->inferred_steps, 0, INT64_MAX);
	struct track *track = step ? track_of(load, server, 0) : NULL;

	if (!track)
		return;
	note_step(server, server->now_ns);
	set_levels(server, track, server->now_ns, step->outputs, UNKNOWN, UNKNOWN);
}

/* No step need follow the last job's end or abort, so the last step's figures may be stale. */
static void clear_ranks(struct server *server)
{
	for (struct track *track = server->tracks->next; track; track = track->next) {
		const int64_t *levels = track->levels;

		break_silence(server, track, server->now_ns, false);
		set_levels(server, track, server->now_ns, MIN(levels[FIGURE_RUNNING], 0),
			   MIN(levels[FIGURE_WAITING], 0),
			   levels[FIGURE_RUNNING] > 0 ? UNKNOWN : levels[FIGURE_KV]);
	}
}

static void count_jobs(struct server *server, const struct jobs *jobs)
{
	int64_t without_token = jobs->in_stage[JOB_HAS_NO_TOKEN];
	bool is_busy = without_token || jobs->in_stage[JOB_HAS_TOKEN];
	struct track *own = server->tracks;

	if (without_token != own->levels[FIGURE_WAITING])
		set_levels(server, own, server->now_ns, UNKNOWN, without_token, UNKNOWN);
	if (is_busy == server->is_busy)
		return;
	server->is_busy = is_busy;
	break_silence(server, own, server->now_ns, is_busy);
	if (!is_busy)
		clear_ranks(server);
}

/* Steps may have been missed, so nothing is known of them until the next one. */
static void forget_steps(struct server *server)
{
	for (struct track *track = server->tracks; track; track = track->next) {
		track->silent_since_ns = UNKNOWN;
		if (known(track->rank))
			set_levels(server, track, server->now_ns, UNKNOWN, UNKNOWN, UNKNOWN);
	}
}

void html_load_take(struct html_load *load, const struct filter *filter, const struct event *event,
		    const struct run *run, const struct jobs *jobs)
{
	struct server *server = find_server(load, run);

	if (!server && known(run->start_unix_ns) &&
	    (event->kind == EVENT_SUBMIT || event->kind == EVENT_STEP))
		server = add_server(load, filter, run, jobs);
	if (!server)
		return;
	if (event->kind == EVENT_CLOCK && known(event->clock.wall_offset_ns))
		server->wall_offset_ns = event->clock.wall_offset_ns;
	server->now_ns = jobs->now_ns + server->wall_offset_ns;
	if (event->kind == EVENT_STEP)
		take_step(load, server, event, jobs);
	else if (event->kind == EVENT_OUTPUT)
		take_inferred_step(load, server, jobs);
	else if (event->kind == EVENT_LOST || event->kind == EVENT_CHANNEL_LOST)
		forget_steps(server);
	count_jobs(server, jobs);
}

/* An idle time at the end of the run takes no bins. */
static void close_tracks(struct server *server)
{
	int64_t end_ns = server->is_busy ? server->now_ns : UNKNOWN;

	for (const struct track *track = server->tracks; track; track = track->next)
		end_ns = MAX(end_ns, track->levels_since_ns);
	for (struct track *track = server->tracks; track; track = track->next) {
		break_silence(server, track, server->now_ns, false);
		set_levels(server, track, end_ns, UNKNOWN, UNKNOWN, UNKNOWN);
	}
}

static void put_track(struct json *json, const struct server *server, const struct track *track)
{
	static const char *const names[FIGURES] = { "running", "waiting", "kv_permille",
						    "silence_ms" };

	json_begin_object(json, NULL);
	json_count(json, "rank", track->rank);
	for (enum figure figure = 0; figure < FIGURES; figure++) {
		const int32_t *peaks = track->peaks[figure];
		double least = figure == FIGURE_SILENCE ? least_silence_ms(server) : 0;
		size_t count = server->bins_used;

		while (count && peaks[count - 1] < least)
			count--;
		json_begin_array(json, names[figure]);
		for (size_t bin = 0; bin < count; bin++)
			json_count(json, NULL, peaks[bin] < least ? UNKNOWN : peaks[bin]);
		json_end(json);
	}
	json_end(json);
}

static void put_server(struct json *json, struct server *server, size_t run_index)
{
	char id_prefix[16];

	close_tracks(server);
	snprintf(id_prefix, sizeof(id_prefix), "%08" PRIx32 "-", server->run_id);
	json_begin_object(json, NULL);
	json_count(json, "run", (int64_t)run_index);
	json_text(json, "id_prefix", id_prefix);
	json_duration(json, "from_ms", server->period.from_ns / NS_PER_US);
	json_count(json, "bin_ms", server->bin_ns / NS_PER_MS);
	json_flag(json, "hides_steps", server->traits->hides_steps);
	json_flag(json, "reports_no_steps", server->traits->reports_no_steps);
	json_begin_array(json, "tracks");
	for (const struct track *track = server->tracks; track; track = track->next)
		put_track(json, server, track);
	json_end(json);
	json_end(json);
}

void html_load_put(struct json *json, const char *key, struct html_load *load,
		   const struct totals *totals)
{
	struct json packed = { packed_open(json, key) };

	if (!packed.file)
		return;
	json_begin_object(&packed, NULL);
	json_flag(&packed, "is_partial", load->is_partial);
	json_begin_array(&packed, "servers");
	for (size_t i = 0; i < totals->run_count; i++) {
		struct server *server = find_server(load, totals->runs[i]);

		if (server)
			put_server(&packed, server, i);
	}
	json_end(&packed);
	json_end(&packed);
	fclose(packed.file);
}
