/* Looks up an engine's functions in each process, and attaches and detaches their uprobes. */
#include "probe/attach/uprobes.h"

#include <stdlib.h>

#include "base/clock.h"
#include "probe/libraries.h"
#include "probe/procfs.h"

#define MAX_PROBED 256

struct probed {
	struct caller caller; /* its reader is NULL if the process has no uprobes */
	struct bpf_link *links[MAX_UPROBE_SPECS];
};

struct uprobes {
	struct tracer *tracer;
	struct event_sink sink;
	struct caller_sink callers;
	uint32_t needless; /* a bit for each probe that is to stay off */
	size_t count;
	struct probed all[MAX_PROBED];
	struct buffer old_links; /* struct bpf_link *: no longer needed, and still on */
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

/* Leaves the probes for uprobes_poll() to take off. */
static void release(struct uprobes *uprobes, struct probed *probed)
{
	for (size_t i = 0; i < MAX_UPROBE_SPECS; i++)
		if (probed->links[i])
			buffer_append(&uprobes->old_links, &probed->links[i], sizeof(void *));
	*probed = (struct probed){ { probed->caller.pid } };
}

void uprobes_poll(struct uprobes *uprobes)
{
	struct buffer *links = &uprobes->old_links;

	if (!links->size)
		return;
	tracer_unprobe(*(struct bpf_link **)links->data);
	buffer_drop_front(links, sizeof(void *));
}

void uprobes_free(struct uprobes *uprobes)
{
	if (!uprobes)
		return;
	for (size_t i = 0; i < uprobes->count; i++)
		release(uprobes, &uprobes->all[i]);
	while (uprobes->old_links.size)
		uprobes_poll(uprobes);
	buffer_free(&uprobes->old_links);
	free(uprobes);
}

static struct probed *probed_with(struct uprobes *uprobes, int pid)
{
	for (size_t i = 0; i < uprobes->count; i++)
		if (uprobes->all[i].caller.pid == pid)
			return &uprobes->all[i];
	return NULL;
}

/* Finds where each function is. Returns a bit for each that was found. */
static uint32_t find_sites(const struct call_reader *reader, const struct buffer *libraries,
			   struct site *sites)
{
	uint32_t found = 0;

	for (size_t i = 0; i < reader->probe_count; i++) {
		sites[i].offset = 0;
		FOR_EACH_ITEM (struct library *, library, libraries)
			if (!sites[i].offset)
				sites[i] = (struct site){
					*library,
					library_probe_offset(*library, reader->probes[i].symbol)
				};
		found |= (sites[i].offset ? 1U : 0) << i;
	}
	return found;
}

/* Says nothing if the engine's own times will split the requests anyway. */
static void send_warning(const struct uprobes *uprobes, const struct target *target,
			 enum warning warning, const char *subject)
{
	if (!target->reports_times)
		event_send(&uprobes->sink,
			   &(struct event){ EVENT_WARNING, clock_now_ns(),
					    .warning = { warning, .subject = subject } });
}

static void send_caller(const struct uprobes *uprobes, const struct probed *probed)
{
	uprobes->callers.take(uprobes->callers.context, &probed->caller);
}

/*
 * Attaches each needed probe that is not yet on. The first probe sees requests arrive. It is
 * attached last, so that no request is half seen.
 */
static bool attach(struct uprobes *uprobes, struct probed *probed, const struct call_reader *reader,
		   const struct site *sites)
{
	for (size_t i = reader->probe_count; i--;) {
		if (!sites[i].offset || probed->links[i] || uprobes->needless >> i & 1)
			continue;
		probed->links[i] = tracer_probe(uprobes->tracer, probed->caller.pid,
						library_fd(sites[i].library), sites[i].offset,
						first_spec_of(reader) + i, &reader->probes[i].spec);
		if (!probed->links[i]) {
			release(uprobes, probed);
			send_caller(uprobes, probed);
			return false;
		}
	}
	probed->caller.reader = reader;
	probed->caller.since_ns = clock_now_ns();
	probed->caller.dropped = uprobes->needless;
	send_caller(uprobes, probed);
	return true;
}

/* Returns false, and says nothing, if a process that is not yet up lacks a function. */
static bool probe(struct uprobes *uprobes, const struct target *target, struct probed *probed,
		  bool is_up)
{
	const struct call_reader *reader = target->engine->calls;
	int pid = probed->caller.pid;
	struct site sites[MAX_UPROBE_SPECS];
	struct buffer libraries = {};

	libraries_open_all(pid, reader->library, &libraries);

	const struct call_probe *missing =
		call_reader_missing(reader, find_sites(reader, &libraries, sites));

	if (missing ? is_up && procfs_is_hidden(pid) : !attach(uprobes, probed, reader, sites))
		send_warning(uprobes, target, WARNING_PROBE_REFUSED, NULL);
	else if (missing && is_up && libraries.size) /* with none, the process has exited */
		send_warning(uprobes, target, WARNING_PROBE_MISSING, missing->title);
	FOR_EACH_ITEM (struct library *, library, &libraries)
		library_close(*library);
	buffer_free(&libraries);
	return !missing || is_up;
}

static void follow(struct uprobes *uprobes, const struct target *target,
		   const struct target_process *process, bool is_up)
{
	struct probed *probed = &uprobes->all[uprobes->count];

	*probed = (struct probed){ { process->pid, process->front_end } };
	uprobes->count += probe(uprobes, target, probed, is_up);
	if (probed->caller.reader)
		event_send(&uprobes->sink, &(struct event){ EVENT_CHANNEL, probed->caller.since_ns,
							    .pid = process->front_end,
							    .channel = { target->engine->name } });
}

void uprobes_follow(struct uprobes *uprobes, const struct target *target, bool is_up)
{
	FOR_EACH_ITEM (const struct target_process, process, &target->processes)
		if (process->front_end && uprobes->count < MAX_PROBED &&
		    !probed_with(uprobes, process->pid))
			follow(uprobes, target, process,
			       process->listens || process->front_end != process->pid ||
				       (is_up && process->pid == target->root));
	for (size_t i = uprobes->count; i--;) {
		if (target_has(target, uprobes->all[i].caller.pid))
			continue;
		release(uprobes, &uprobes->all[i]);
		send_caller(uprobes, &uprobes->all[i]);
		uprobes->all[i] = uprobes->all[--uprobes->count];
	}
	if (is_up && !uprobes->count && engine_has_probed_peer(target->engine))
		send_warning(uprobes, target, WARNING_PROBE_NO_PEER, NULL);
}

void uprobes_drop(struct uprobes *uprobes, const struct target *target, uint32_t needless)
{
	bool restores_some = uprobes->needless & ~needless;

	uprobes->needless = needless;
	for (struct probed *probed = uprobes->all; probed < uprobes->all + uprobes->count;
	     probed++) {
		if (!target->engine || !probed->caller.reader ||
		    probed->caller.reader != target->engine->calls)
			continue;
		for (size_t i = 0; i < MAX_UPROBE_SPECS; i++) {
			if (needless >> i & 1) {
				tracer_unprobe(probed->links[i]);
				probed->links[i] = NULL;
			}
		}
		probed->caller.dropped = needless;
		if (restores_some)
			probe(uprobes, target, probed, true);
		else
			send_caller(uprobes, probed);
	}
}
