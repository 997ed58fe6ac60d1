#include "timeline/warnings.h"

#include <stdio.h>

#include "base/text.h"

#define NO_ENGINE "the engine's time is unattributed: "
#define NO_GPU "GPU time is not seen: "
#define NEEDS_OPENSSL "takes uprobes, and OpenSSL with symbols and an AEAD cipher"
#define USE_RUN "start the server with 'ttft run --gpu'"

/* A %s stands for the note's subject. */
static const char *const messages[WARNING_CODES] = {
	[WARNING_TLS] = "some connections use TLS that ttft cannot read, as it " NEEDS_OPENSSL
			"; trace behind the TLS proxy",
	[WARNING_TLS_LATE] =
		"a process was already using TLS when ttft probed it, so a request of that moment may have no record; later ones are read",
	[WARNING_BYPASSED] =
		"some socket data moves by io_uring, sendfile or splice, which ttft cannot "
		"read; those requests are lost or missing",
	[WARNING_HTTP2] =
		"some connections use HTTP/2, which ttft cannot read; they get no records",
	[WARNING_HTTP2_MIDWAY] =
		"some HTTP/2 connections were open before the trace, so what their headers said is not all known; have the clients reconnect",
	[WARNING_CHANNEL_UNKNOWN] = "the engine's link was not understood on %s, so its time is "
				    "unattributed; please report this release",
	[WARNING_CHANNEL_MISREAD] =
		"what ttft read from the link of %s disagrees with the replies, so "
		"the engine's time is unattributed for those; please report this release",
	[WARNING_CHANNEL_PARTLY_READ] =
		"ttft cannot read prompt or cached token counts from the link of %s, so "
		"they are null unless a reply gives them; please report this release",
	[WARNING_POOLING] =
		"the engine also runs pooling requests, such as embeddings; they have no "
		"first token, and get no record",
	[WARNING_UNMATCHED] =
		"the engine also runs requests from an API that ttft does not read, such as "
		"transcriptions; they get no record",
	[WARNING_SCHEDULING] =
		"the engine's scheduling is %s, whatever its options say; ttft goes by what "
		"the engine does",
	[WARNING_LIMIT] =
		"a request went past one of ttft's limits and is lost; see docs/reference/limits.md",
	[WARNING_NO_MARKS] =
		"the engine does not say when it schedules, so its queue and prefill are "
		"unattributed; %s",
	[WARNING_GPU_NOT_BUILT] = NO_GPU "this ttft was built without CUPTI's headers; run "
					 "scripts/install-cupti.sh, and build it again",
	[WARNING_GPU_NO_CUDA] =
		NO_GPU "no process of the server has started CUDA; leave out --gpu, or "
		       "trace the host that has the GPUs",
	[WARNING_GPU_NO_AGENT] =
		NO_GPU "no process of the command started CUDA with ttft's agent; if it "
		       "clears its environment or starts a container, use 'ttft attach --gpu'",
	[WARNING_GPU_PTRACE] =
		NO_GPU "ptrace is refused, or a debugger has the server; run ttft as "
		       "root, or " USE_RUN,
	[WARNING_GPU_NO_SAFE_POINT] =
		NO_GPU "no thread of the server was waiting where the agent can "
		       "safely be loaded; try again, or " USE_RUN,
	[WARNING_GPU_SECCOMP] =
		NO_GPU "the server's seccomp filter might kill it for loading the "
		       "agent, or cannot be read; run ttft as root on the host, or " USE_RUN,
	[WARNING_GPU_UNSUPPORTED] =
		NO_GPU "loading into a running server needs x86-64, glibc 2.31 or "
		       "later, and no shadow stack; " USE_RUN,
	[WARNING_GPU_NOT_LOADED] =
		NO_GPU "the server did not load the agent, which takes its own /proc, "
		       "a memfd and a thread; " USE_RUN,
	[WARNING_GPU_IN_USE] =
		NO_GPU "another ttft is tracing this server's GPU; stop that one first",
	[WARNING_GPU_NO_CUPTI] = NO_GPU "the server has no libcupti for CUDA 12.1 to 13; install "
					"NVIDIA's nvidia-cuda-cupti beside its CUDA runtime",
	[WARNING_GPU_TAKEN] =
		NO_GPU "another profiler, such as nsys or PyTorch's, has CUPTI; stop it, "
		       "and attach again",
	[WARNING_GPU_REFUSED] = NO_GPU "CUPTI failed with error %s; look that up in NVIDIA's "
				       "cupti_result.h",
	[WARNING_GPU_LAPSED] =
		"GPU tracing stopped, because ttft stood still for 3 s; do not pause it "
		"or let its output block",
	[WARNING_GPU_OVERRUN] =
		"GPU tracing stopped, because CUPTI kept 20 MiB of records back; please "
		"report the versions of CUDA and the server",
	[WARNING_GPU_FORK] =
		"a traced process forked, and the child's GPU time is not seen; if it runs "
		"the model, have the server spawn its workers",
	[WARNING_GPU_FRAGILE] =
		"the server's CUPTI is older than 13.0 Update 1, and can crash in a flush "
		"or hang in a stop; ttft does both only between launches",
	[WARNING_GPU_RESTARTED] =
		"CUPTI before 13.1 Update 1 can mislabel graphs after a first trace, "
		"so steps may be unattributed; a restart of the server mends that",
	[WARNING_GPU_MOCK] = "the GPU is a stand-in from ttft's tests, so no GPU time here is real",
	[WARNING_GPU_PIPELINE] =
		"GPU time is unattributed, because more than two steps are in flight at "
		"once, as with pipeline parallelism",
	[WARNING_GPU_WINDOW_OVER] =
		"the GPU window has ended, and later requests get no GPU times; "
		"--gpu=5m gives a longer one",
	[WARNING_GPU_STAYS] =
		"the GPU agent and CUPTI stay in the server, idle, until it exits; idle "
		"CUPTI may still slow its launches",
	[WARNING_GPU_HAD_USER] =
		"another profiler has used CUPTI in this server; if it is still running, "
		"ttft has taken its records, so start it again afterwards",
	[WARNING_GPU_NEVER_SERVED] =
		NO_GPU "the server never began to serve; for a program that has no "
		       "port, add --probes none",
	[WARNING_PROBE_MISSING] =
		NO_ENGINE "the server has no symbol for %s; use a build that is not "
			  "stripped, or report its version",
	[WARNING_PROBE_REFUSED] =
		NO_ENGINE "uprobes on the server were refused; run ttft as root, on a "
			  "kernel with CONFIG_UPROBE_EVENTS",
	[WARNING_PROBE_WRONG] =
		NO_ENGINE "what the probes read and the server's replies do not agree; "
			  "please report its version",
	[WARNING_BENCH_BUSY] =
		"ttft bench could not keep up, so some of these times are its own; give it a core to itself, or share the load among several",
	[WARNING_BENCH_UNCOUNTED] =
		"the server gives no count of a prompt's tokens, so a word is taken for a token; turn on its usage, or give --prompts",
	[WARNING_BENCH_PROXY] =
		"the requests go through the proxy that the environment names, so these times are its too; set no_proxy to leave it out",
	[WARNING_CLIENT_TLS] = "the client uses TLS that ttft cannot read, as it " NEEDS_OPENSSL
			       "; point it at a plain port, or use 'ttft bench'",
	[WARNING_PROFILE_REFUSED] =
		"there is no profile, because perf events were refused (%s); run ttft as root, "
		"where seccomp allows perf_event_open",
	[WARNING_PROFILE_PARTIAL] = "some of the server's threads are not in the profile (%s); run "
				    "ttft as root, with a higher limit on open files",
	[WARNING_PROFILE_NO_LIBDW] =
		"the profile's stacks stop at code that has no frame pointers; "
		"install libdw1, and use a ttft that is not linked statically",
	[WARNING_PROBE_NO_PEER] = NO_ENGINE
	"no worker that ttft can see has a TCP link to the server; run ttft as root beside the workers, and use the default orchestrator",
};

void warnings_add(struct warnings *warnings, enum warning warning)
{
	warnings->seen |= UINT64_C(1) << warning;
}

void warnings_add_about(struct warnings *warnings, enum warning warning, const char *subject)
{
	warnings_add(warnings, warning);
	text_for_terminal(warnings->subjects[warning], sizeof(warnings->subjects[warning]),
			  subject);
}

void warnings_take(struct warnings *warnings, const struct event *event)
{
	int64_t warning = event->warning.code;

	if (warning < 0 || warning >= WARNING_CODES)
		return;
	warnings_add(warnings, warning);
	if (event->warning.subject)
		warnings_add_about(warnings, warning, event->warning.subject);
	else
		snprintf(warnings->subjects[warning], sizeof(warnings->subjects[warning]), "%d",
			 (int)event->warning.detail);
}

const char *warnings_text(const struct warnings *warnings, enum warning warning,
			  char text[WARNING_TEXT_BYTES])
{
	if (!warnings_has(warnings, warning))
		return NULL;
	snprintf(text, WARNING_TEXT_BYTES, messages[warning], warnings->subjects[warning]);
	return text;
}
