/* Checks which server 'ttft attach' would find, and which parts of TTFT it could measure. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/options.h"
#include "probe/discover/discovery.h"
#include "probe/doctor/checks.h"
#include "probe/libraries.h"
#include "probe/procfs.h"

#define SHORT_ID_DIGITS 12
#define GIVE_ACCESS "run ttft as root, or give it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"

static bool is_any_hidden(const struct target *target)
{
	FOR_EACH_ITEM (const struct target_process, process, &target->processes)
		if (procfs_is_hidden(process->pid) || procfs_hides_descriptors(process->pid))
			return true;
	return false;
}

static void describe(struct check *check, const struct target *target)
{
	const struct engine *engine = target->engine;
	bool may_listen = target->request_ports.count || is_any_hidden(target);
	char ports[PORTS_TEXT_BYTES], port[PORTS_TEXT_BYTES + 2] = "", others[64] = "",
							      container[32] = "";

	if (target->request_ports.count)
		snprintf(port, sizeof(port), ", %s", ports_text(ports, &target->request_ports));
	if (target->other_servers.size)
		snprintf(others, sizeof(others), ", and %zu more that attach would also trace",
			 ITEM_COUNT(int, &target->other_servers));
	if (*target->container.id)
		snprintf(container, sizeof(container), ", container %.*s", SHORT_ID_DIGITS,
			 target->container.id);
	conclude(
		check, may_listen ? VERDICT_OK : VERDICT_WARN,
		may_listen ?
			NULL :
			"wait for the server to start, unless it is a client or listens on a unix socket",
		"%s%s%.40s (pid %d%s, %zu process%s%s%s)%s%s",
		engine	      ? engine->title :
		target->proxy ? target->proxy->name :
				"a program",
		target->version ? " " : "", target->version ?: "", target_pid(target), port,
		target_process_count(target), target_process_count(target) == 1 ? "" : "es",
		container, *target->container.pod ? " of a pod" : "",
		may_listen ? "" : " listens on no TCP port", others);
}

static enum verdict check_access(struct check *check, const struct target *target)
{
	if (!is_any_hidden(target))
		return conclude(check, VERDICT_OK, NULL,
				"the server's sockets and libraries are visible");
	return conclude(
		check, VERDICT_WARN, GIVE_ACCESS,
		"the server's sockets cannot be listed, so TTFT would start at the server's read and leave out the socket wait");
}

/* Whether the flag is given, or UNKNOWN if the options cannot be seen. */
static int64_t has_option(const struct target *target, const char *flag)
{
	FOR_EACH_ITEM (const struct target_process, process, &target->processes) {
		if (process->kind != PROCESS_LAUNCHER)
			continue;

		char **argv = procfs_argv(process->pid);
		struct config *config = target_read_config(target, process->pid, argv);
		bool is_given = is_switched_on(argv, config, flag);
		int64_t answer = is_given || config || !target->engine->config_path(argv) ?
					 is_given :
					 UNKNOWN;

		config_free(config);
		free(argv);
		return answer;
	}
	return UNKNOWN;
}

/* The title of a required function that the process lacks, or NULL. */
static const char *missing_function(int pid, const struct call_reader *reader)
{
	struct buffer libraries = {};
	uint32_t found = 0;

	libraries_open_all(pid, reader->library, &libraries);
	FOR_EACH_ITEM (struct library *, library, &libraries)
		for (size_t i = 0; i < reader->probe_count; i++)
			if (library_function(*library, reader->probes[i].symbol))
				found |= 1U << i;
	FOR_EACH_ITEM (struct library *, library, &libraries)
		library_close(*library);
	buffer_free(&libraries);

	const struct call_probe *missing = call_reader_missing(reader, found);

	return missing ? missing->title : NULL;
}

/*
 * Concludes that the parts inside the engine are missing or uncertain. The other parts need only
 * the sockets.
 */
static enum verdict conclude_without_engine_parts(struct check *check, const struct engine *engine,
						  enum verdict verdict, const char *hint,
						  const char *why, const char *subject)
{
	return conclude(check, verdict, hint, "%s, %s the engine's queue and prefill: %s%s",
			engine && engine->decode ? "network, socket wait and frontend" :
						   "network and socket wait",
			verdict == VERDICT_UNKNOWN ? "and perhaps" : "but not", why, subject ?: "");
}

static enum verdict check_calls(struct check *check, const struct host *host,
				const struct target *target)
{
	const struct engine *engine = target->engine;
	const char *missing = NULL;
	bool has_probed = false;

	if (host->uprobes == VERDICT_WARN)
		return conclude_without_engine_parts(check, engine, VERDICT_WARN,
						     "fix the uprobes check above",
						     "this engine needs uprobes", NULL);
	if (is_any_hidden(target))
		return conclude_without_engine_parts(check, engine, VERDICT_UNKNOWN, GIVE_ACCESS,
						     "the server's symbols cannot be read", NULL);
	FOR_EACH_ITEM (const struct target_process, process, &target->processes) {
		has_probed |= process->front_end;
		if (process->front_end && !missing)
			missing = missing_function(process->pid, engine->calls);
	}
	if (missing)
		return conclude_without_engine_parts(
			check, engine, VERDICT_WARN,
			"use a build that is not stripped, or report the server's version",
			"the server has no symbol for ", missing);
	if (!has_probed)
		return conclude_without_engine_parts(
			check, engine, VERDICT_WARN,
			"wait for the server to start, run ttft on the workers' host, and use the default orchestrator",
			"no visible worker has a TCP connection to the front end", NULL);
	return VERDICT_OK;
}

static enum verdict check_switches(struct check *check, const struct target *target)
{
	const struct engine *engine = target->engine;

	if (!engine->marks_flag)
		return VERDICT_OK;

	int64_t is_given = has_option(target, engine->marks_flag);

	if (!known(is_given))
		return conclude_without_engine_parts(
			check, engine, VERDICT_UNKNOWN,
			"run 'ttft attach', which warns if those parts are missing",
			"the server's options cannot be seen", NULL);
	if (is_given != engine->marks_need_flag)
		return conclude_without_engine_parts(
			check, engine, VERDICT_WARN, engine->marks_hint,
			"the engine does not report when it schedules a request", NULL);
	return VERDICT_OK;
}

static void check_parts(struct check *check, const struct host *host, const struct target *target)
{
	const struct engine *engine = target->engine;

	if (!engine)
		conclude_without_engine_parts(check, NULL, VERDICT_WARN,
					      "if this is a proxy, name the server behind it",
					      "the server's engine is unknown", NULL);
	else if (!check_switches(check, target) &&
		 !(engine->calls && !target->reports_times && check_calls(check, host, target)))
		conclude(
			check, VERDICT_OK, NULL, "network, queue, frontend%s",
			engine_has_calls_only(engine) ?
				", prefill and first sample" :
				" and prefill, which includes the first sample unless you add --gpu");
}

static void check_times(struct check *check, const struct target *target)
{
	if (target->reports_times)
		conclude(check, VERDICT_OK, NULL,
			 "the engine reports its own times, so few uprobes are needed");
	else
		conclude(check, VERDICT_OK, NULL, "to need fewer uprobes, %s",
			 target->engine->times_hint);
}

void check_server(struct checkup *checkup, const struct host *host, int pid, int port,
		  struct target *target)
{
	struct check *check = check_begin(checkup, "server");
	struct discovery_failure failure;

	if (!host->has_own_proc) {
		conclude(check, VERDICT_UNKNOWN, "fix the proc check above", "not searched for");
		return;
	}

	int root = discover_quietly(pid, port, &failure);

	if (root < 0) {
		conclude(check, VERDICT_FAIL, failure.hint, "%s", failure.cause);
		return;
	}
	target->root = root;
	target_scan(target);
	target_show_port(target, port);
	describe(check, target);
	check_access(check_begin(checkup, "access"), target);
	check_parts(check_begin(checkup, "parts"), host, target);
	if (target->engine && target->engine->reports_times)
		check_times(check_begin(checkup, "times"), target);
}
