/* Looks up an engine's functions in each process, and attaches and detaches their uprobes. */
#include "probe/attach/uprobes.h"

#include <stdlib.h>

#include "base/clock.h"
#include "probe/libraries.h"
#include "probe/procfs.h"

#define MAX_PROBED 256

struct probed {
	int pid;
	struct bpf_link *links[MAX_UPROBE_SPECS];
};

struct uprobes {
	struct tracer *tracer;
	struct event_sink sink;
	struct caller_sink callers;
	size_t count;
	struct probed all[MAX_PROBED];
};

struct site {
	struct library *library;
	uint64_t offset;
};

struct uprobes *uprobes_new(struct tracer *tracer, struct event_sink sink,
			    struct caller_sink callers)
{
	struct uprobes *uprobes = xzalloc(sizeof(*uprobes));

	uprobes->tracer = tracer;
	uprobes->sink = sink;
	uprobes->callers = callers;
	return uprobes;
}

static void release(struct probed *probed)
{
	for (size_t i = 0; i < MAX_UPROBE_SPECS; i++)
		tracer_unprobe(probed->links[i]);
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

/* Finds where each function is. Returns the first required probe that was not found, or NULL. */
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

static void send_warning(const struct uprobes *uprobes, enum warning warning, const char *subject)
{
	event_send(&uprobes->sink, &(struct event){ EVENT_WARNING, clock_now_ns(),
						    .warning = { warning, .subject = subject } });
}

/* The first probe sees requests arrive. It is attached last, so that no request is half seen. */
static void attach(struct uprobes *uprobes, struct probed *probed, int front_end,
		   const struct engine *engine, const struct site *sites)
{
	const struct call_reader *reader = engine->calls;

	for (size_t i = reader->probe_count; i--;) {
		if (!sites[i].offset)
			continue;
		probed->links[i] = tracer_probe(uprobes->tracer, probed->pid,
						library_fd(sites[i].library), sites[i].offset,
						first_spec_of(reader) + i, &reader->probes[i].spec);
		if (!probed->links[i]) {
			release(probed);
			send_warning(uprobes, WARNING_PROBE_REFUSED, NULL);
			return;
		}
	}

	struct caller caller = { probed->pid, front_end, reader, clock_now_ns() };

	uprobes->callers.take(uprobes->callers.context, &caller);
	event_send(&uprobes->sink,
		   &(struct event){ EVENT_CHANNEL, caller.since_ns, .pid = front_end,
				    .channel = { engine->name } });
}

static void follow(struct uprobes *uprobes, const struct target_process *process,
		   const struct engine *engine, bool is_up)
{
	int pid = process->pid;
	struct site sites[MAX_UPROBE_SPECS];
	struct buffer libraries = {};

	libraries_open_all(pid, engine->calls->library, &libraries);

	const struct call_probe *missing = find_sites(engine->calls, &libraries, sites);

	if (!missing || is_up) {
		struct probed *probed = &uprobes->all[uprobes->count++];

		*probed = (struct probed){ pid };
		if (!missing)
			attach(uprobes, probed, process->front_end, engine, sites);
		else if (procfs_is_hidden(pid))
			send_warning(uprobes, WARNING_PROBE_REFUSED, NULL);
		else if (libraries.size) /* with none, the process has exited */
			send_warning(uprobes, WARNING_PROBE_MISSING, missing->title);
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
		uprobes->callers.take(uprobes->callers.context,
				      &(struct caller){ uprobes->all[i].pid });
		uprobes->all[i] = uprobes->all[--uprobes->count];
	}
	FOR_EACH_ITEM (const struct target_process, process, &target->processes)
		if (process->front_end && uprobes->count < MAX_PROBED &&
		    !probed_with(uprobes, process->pid))
			follow(uprobes, process, target->engine,
			       process->listens || process->front_end != process->pid ||
				       (is_up && process->pid == target->root));
	if (is_up && !uprobes->count && engine_has_probed_peer(target->engine))
		send_warning(uprobes, WARNING_PROBE_NO_PEER, NULL);
}
