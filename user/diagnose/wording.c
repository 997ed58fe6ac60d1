/* Puts causes and findings into words. */
#include "diagnose/wording.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "engine/engine.h"

/* clang-format off */
static const struct {
	const char *title;
	enum setting setting;
	const char *advice; /* whatever the engine */
} words[CAUSES] = {
	[CAUSE_SATURATED] = { "The engine was saturated", SETTING_BATCH,
		"add replicas, or shed load" },
	[CAUSE_RANK] = { "One data-parallel rank had the queue", SETTING_BALANCE,
		"check how requests are routed to ranks" },
	[CAUSE_KV_CACHE] = { "The KV cache was full", SETTING_KV_CACHE,
		"add replicas, or cap the context length" },
	[CAUSE_LONG_PROMPTS] = { "Long prompts blocked short ones", SETTING_CHUNKS,
		"send long prompts to replicas of their own" },
	[CAUSE_ABANDONED] = { "The engine ran requests whose clients had left", SETTING_NONE,
		"find the middleware that hides a disconnect from the server, so that it aborts them" },
	[CAUSE_DEFERRED] = { "The engine passed requests over", SETTING_NONE,
		"look at the prefill server, and at the network that carries the KV cache" },
	[CAUSE_ENGINE_STALL] = { "The engine stood still", SETTING_NONE,
		"attach with --profile and --gpu, to see whether it was the CPU or a worker" },
	[CAUSE_CACHE_MISSES] = { "Repeated prompts missed the prefix cache", SETTING_PREFIX_CACHE,
		"give the cache more room, or this replica fewer prefixes" },
	[CAUSE_GPU_IDLE] = { "The GPU was idle in prefill", SETTING_GRAPHS,
		"attach with --profile, to see what kept the worker from launching" },
	[CAUSE_COMPILING] = { "The server compiled code while serving", SETTING_NONE,
		"warm it up with requests of this shape, and keep its compile caches across restarts" },
	[CAUSE_THROTTLED] = { "The server hit its CPU limit", SETTING_NONE,
		"raise or remove the limit (resources.limits.cpu, --cpus or CPUQuota)" },
	[CAUSE_FRONT_END_STALL] = { "The front end stalled", SETTING_FRONT_ENDS,
		"attach with --profile, to see what it was doing" },
	[CAUSE_FRONT_END_BUSY] = { "The front end could not keep up", SETTING_FRONT_ENDS,
		"give it more CPU or more HTTP workers" },
	[CAUSE_PREPROCESS] = { "Requests took long to reach the engine", SETTING_FRONT_ENDS,
		"attach with --profile, to tell tokenising from the chat template and media" },
	[CAUSE_WITHHELD] = { "The first tokens were kept from the client", SETTING_NONE,
		"shorten the stop strings, stream the reasoning, or check the tool parser" },
	[CAUSE_NAGLE] = { "Nagle's algorithm held the first token", SETTING_NONE,
		"set TCP_NODELAY on the server's sockets" },
};
/* clang-format on */

static const char *plural(int64_t count)
{
	return count == 1 ? "" : "s";
}

static PRINTF_LIKE(2) void say(char to[SENTENCE_BYTES], const char *format, ...)
{
	size_t used = strlen(to);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(to + used, SENTENCE_BYTES - used, format, arguments);
	va_end(arguments);
}

static void say_known(char to[SENTENCE_BYTES], const char *before, int64_t figure,
		      const char *after)
{
	if (known(figure))
		say(to, "%s%" PRId64 "%s", before, figure, after);
}

static void say_queue(char to[SENTENCE_BYTES], const struct blame *blame)
{
	say(to, "waiting for a place");
	say_known(to, " on rank ", blame->rank, "");
	say_known(to, ", with up to ", blame->running, " running");
	say_known(to, ", ", blame->waiting, " waiting");
	say_known(to, ", and ", blame->kv_cache_percent, "% of the KV cache in use");
	say_known(to, ". Meanwhile there came ", blame->preemptions,
		  blame->preemptions == 1 ? " preemption" : " preemptions");
	say_known(to, ". Rank ", blame->other_rank, " had no queue");
	say_known(to, ", and ", blame->other_rank_running, " running at the most");
}

static const char *deferral_text(const char *reason)
{
	return !strcmp(reason, "lora")	  ? "a LoRA slot" :
	       !strcmp(reason, "grammar") ? "its grammar" :
					    "a remote KV cache";
}

static void say_evidence(char to[SENTENCE_BYTES], const struct blame *blame,
			 const struct engine *engine)
{
	switch (blame->cause) {
	case CAUSE_LONG_PROMPTS:
		say(to,
		    "to %" PRId64 " prompt%s of %s%" PRId64
		    " uncached tokens, against its own %" PRId64,
		    blame->blockers, plural(blame->blockers),
		    engine_has_calls_only(engine) ? "roughly " :
		    blame->blockers > 1		  ? "up to " :
						    "",
		    blame->blocker_tokens, blame->prompt_tokens);
		break;
	case CAUSE_ABANDONED:
		say(to, "to %" PRId64 " request%s that went on running with no client",
		    blame->blockers, plural(blame->blockers));
		break;
	case CAUSE_DEFERRED:
		say(to, "waiting for %s, while the engine had room", deferral_text(blame->name));
		break;
	case CAUSE_ENGINE_STALL:
		say(to,
		    blame->running ?
			    "to a step that only decoded, and took many times as long as the one before" :
			    "before an idle engine took it up");
		break;
	case CAUSE_CACHE_MISSES:
		say(to,
		    "computing a prefix again: about %" PRId64 " of its %" PRId64
		    " tokens had been sent before, and %" PRId64 " were cached",
		    blame->repeated_tokens, blame->prompt_tokens, blame->cached_tokens);
		break;
	case CAUSE_GPU_IDLE:
		say(to, "of its prefill with nothing running on the GPU");
		break;
	case CAUSE_COMPILING:
		say(to, "to a step in which the server ran %s", blame->name);
		break;
	case CAUSE_THROTTLED:
		say(to, "while the kernel throttled the server's cgroup, whose limit is %g CPUs",
		    (double)blame->cpu_limit_percent / 100);
		break;
	case CAUSE_FRONT_END_STALL:
		say(to, "while the front end read and wrote nothing for any request");
		say_known(to, ". It had just read one of ", blame->blocker_bytes,
			  " bytes, and had yet to submit it");
		if (*blame->name)
			say(to, ". It was answering a call to %s", blame->name);
		break;
	case CAUSE_FRONT_END_BUSY:
		say(to, "unread, or with its token unwritten, while the front end served others");
		break;
	case CAUSE_PREPROCESS:
		say(to, "between being read and being submitted");
		say_known(to, ". Its body had ", blame->request_bytes, " bytes");
		break;
	case CAUSE_WITHHELD:
		say(to, "to decode steps whose tokens the front end did not send");
		break;
	case CAUSE_NAGLE:
		say(to, "in the kernel, waiting for an ACK, on a socket with no TCP_NODELAY");
		break;
	default:
		say_queue(to, blame);
	}
}

void blame_describe(const struct blame *blame, const char *subject, const struct engine *engine,
		    struct cause_text *text)
{
	enum setting setting = words[blame->cause].setting;
	const char *advice = words[blame->cause].advice;

	*text = (struct cause_text){ cause_ids[blame->cause], words[blame->cause].title };
	say(text->evidence, "%s lost about %.0f ms ", subject, (double)blame->ns / NS_PER_MS);
	say_evidence(text->evidence, blame, engine);
	say(text->evidence, ".");
	if (blame->cause == CAUSE_DEFERRED && !strcmp(blame->name, "grammar"))
		advice =
			"reuse schemas, so that their grammars are cached, and send each once at start-up";
	if (blame->cause == CAUSE_DEFERRED && !strcmp(blame->name, "lora")) {
		setting = SETTING_LORAS;
		advice = "route each adapter to its own replicas";
	}
	if (blame->cause == CAUSE_FRONT_END_STALL && *blame->name)
		advice = "make that call less often, or on another replica";
	if (engine && engine->settings[setting])
		say(text->advice, "%s; or ", engine->settings[setting]);
	say(text->advice, "%s.", advice);
}

void finding_describe(const struct finding *finding, struct cause_text *text)
{
	int64_t episodes = finding_episodes(finding);
	char subject[64], times[64] = "", whose[32] = "all";

	snprintf(subject, sizeof(subject), finding->requests > 1 ? "The worst, %s," : "Request %s",
		 finding->worst_id);
	blame_describe(&finding->worst, subject, finding->engine, text);
	if (known(episodes))
		snprintf(times, sizeof(times), ", on %s%" PRId64 " occasion%s",
			 episodes == MAX_EPISODES ? "at least " : "", episodes, plural(episodes));
	if (finding->slowest_percent < 100)
		snprintf(whose, sizeof(whose), "the slowest %d%%", finding->slowest_percent);
	snprintf(text->cost, sizeof(text->cost),
		 "It held up %" PRId64 " request%s%s, and was about %.0f%% of the TTFT of %s.",
		 finding->requests, plural(finding->requests), times, finding->share * 100, whose);
}

size_t findings_describe(const struct findings *findings, struct cause_text texts[CAUSES])
{
	const struct finding *ranked[CAUSES];
	size_t count = findings_rank(findings, ranked);

	for (size_t i = 0; i < count; i++)
		finding_describe(ranked[i], &texts[i]);
	return count;
}
