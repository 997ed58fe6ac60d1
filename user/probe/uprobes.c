#include "probe/uprobes.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "probe/libraries.h"
#include "probe/procfs.h"

#define MAX_PROBED 256

struct probed {
	int pid, front_end;
	uint32_t first_recipe;
	int64_t since_ns;		  /* from which no call has been missed */
	const struct call_reader *reader; /* NULL if it could not be probed */
	void *state;
	struct bpf_link *links[MAX_RECIPES];
};

struct uprobes {
	struct tracer *tracer;
	struct event_sink sink;
	struct ledger *ledger;
	int64_t scheduling;
	size_t count;
	struct probed all[MAX_PROBED];
};

struct site {
	struct library *library;
	uint64_t offset;
};

struct uprobes *uprobes_new(struct tracer *tracer, struct event_sink sink, struct ledger *ledger)
{
	struct uprobes *uprobes = xzalloc(sizeof(*uprobes));

	uprobes->tracer = tracer;
	uprobes->sink = sink;
	uprobes->ledger = ledger;
	return uprobes;
}

static void release(struct probed *probed)
{
	for (size_t i = 0; i < MAX_RECIPES; i++)
		tracer_unprobe(probed->links[i]);
	free(probed->state);
	*probed = (struct probed){ probed->pid };
}

void uprobes_free(struct uprobes *uprobes)
{
	for (size_t i = 0; uprobes && i < uprobes->count; i++)
		release(&uprobes->all[i]);
	free(uprobes);
}

static struct probed *probed_with(struct uprobes *uprobes, int pid)
{
	for (size_t i = 0; i < uprobes->count; i++)
		if (uprobes->all[i].pid == pid)
			return &uprobes->all[i];
	return NULL;
}

/* Returns the first probe whose function is nowhere, or NULL. */
static const struct call_probe *find_sites(const struct call_reader *reader,
					   const struct buffer *libraries, struct site *sites)
{
	for (size_t i = 0; i < reader->probe_count; i++) {
		sites[i].offset = 0;
		FOR_EACH_ITEM (struct library *, library, libraries)
			if (!sites[i].offset)
				sites[i] = (struct site){
					*library,
					library_probe_offset(*library, reader->probes[i].symbol)
				};
		if (!sites[i].offset && !reader->probes[i].is_optional)
			return &reader->probes[i];
	}
	return NULL;
}

static void send_note(const struct uprobes *uprobes, enum note note, const char *subject)
{
	event_send(&uprobes->sink, &(struct event){ EVENT_NOTE, clock_now_ns(),
						    .note = { note, .subject = subject } });
}

/* The kernel has one table of recipes, in which each engine's follow those of the one before. */
static uint32_t first_recipe(const struct call_reader *reader)
{
	uint32_t first = 0;

	for (const struct engine *const *engine = engines; (*engine)->calls != reader; engine++)
		first += (*engine)->calls ? (*engine)->calls->probe_count : 0;
	return first;
}

/* The first probe opens a request, so it goes in last: what it opens is then seen whole. */
static void attach(struct uprobes *uprobes, struct probed *probed, const struct engine *engine,
		   const struct site *sites)
{
	const struct call_reader *reader = engine->calls;

	probed->first_recipe = first_recipe(reader);
	for (size_t i = reader->probe_count; i--;) {
		if (!sites[i].offset)
			continue;
		probed->links[i] = tracer_probe(
			uprobes->tracer, probed->pid, library_fd(sites[i].library), sites[i].offset,
			probed->first_recipe + i, &reader->probes[i].recipe);
		if (!probed->links[i]) {
			release(probed);
			send_note(uprobes, NOTE_PROBE_REFUSED, NULL);
			return;
		}
	}
	probed->reader = reader;
	probed->state = xzalloc(MAX(reader->state_bytes, 1));
	probed->since_ns = clock_now_ns();
	event_send(&uprobes->sink,
		   &(struct event){ EVENT_LINK, probed->since_ns, .pid = probed->front_end,
				    .link = { engine->name } });
}

static void follow(struct uprobes *uprobes, const struct member *member,
		   const struct engine *engine, bool is_up)
{
	int pid = member->pid;
	struct site sites[MAX_RECIPES];
	struct buffer libraries = {};

	libraries_open_all(pid, engine->calls->library, &libraries);

	const struct call_probe *missing = find_sites(engine->calls, &libraries, sites);

	if (!missing || is_up) {
		struct probed *probed = &uprobes->all[uprobes->count++];

		*probed = (struct probed){ pid, member->front_end };
		if (!missing)
			attach(uprobes, probed, engine, sites);
		else if (procfs_is_hidden(pid))
			send_note(uprobes, NOTE_PROBE_REFUSED, NULL);
		else if (libraries.size) /* or it has exited */
			send_note(uprobes, NOTE_PROBE_MISSING, missing->title);
	}
	FOR_EACH_ITEM (struct library *, library, &libraries)
		library_close(*library);
	buffer_free(&libraries);
}

void uprobes_follow(struct uprobes *uprobes, const struct target *target, bool is_up)
{
	for (size_t i = uprobes->count; i--;) {
		if (target_has(target, uprobes->all[i].pid))
			continue;
		release(&uprobes->all[i]);
		uprobes->all[i] = uprobes->all[--uprobes->count];
	}
	uprobes->scheduling = target->scheduling;
	FOR_EACH_ITEM (const struct member, member, &target->members)
		if (member->front_end && uprobes->count < MAX_PROBED &&
		    !probed_with(uprobes, member->pid))
			follow(uprobes, member, target->engine,
			       member->listens || member->front_end != member->pid ||
				       (is_up && member->pid == target->root));
	if (is_up && !uprobes->count && engine_has_probed_peer(target->engine))
		send_note(uprobes, NOTE_PROBE_NO_PEER, NULL);
}

void uprobes_take(struct uprobes *uprobes, const struct socket_record *record, const char *data)
{
	struct probed *probed = probed_with(uprobes, (int)record->pid);

	if (!probed || !probed->reader ||
	    record->offset - probed->first_recipe >= probed->reader->probe_count)
		return;

	struct origin origin = { &uprobes->sink, uprobes->ledger, probed->front_end,
				 (int64_t)record->time_ns };
	const int64_t *values = (const int64_t *)data;

	if (record->flags & FLAG_AFTER_DROP) {
		memset(probed->state, 0, probed->reader->state_bytes);
		probed->since_ns = origin.time_ns;
		origin_send(&origin, (struct event){ EVENT_LINK_LOST });
	}
	probed->reader->take(probed->state,
			     &(struct call){ origin, record->offset - probed->first_recipe,
					     record->thread, probed->since_ns, uprobes->scheduling,
					     values, values + RECIPE_VALUES,
					     record->length / sizeof(*values) - RECIPE_VALUES });
}
