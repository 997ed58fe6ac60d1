/* The text of each warning. */
#include "timeline/warnings.h"

#include <stdio.h>

#include "base/text.h"

#define NO_ENGINE "the engine's time is unattributed: "
#define NO_GPU "GPU time is not seen: "
#define NEEDS_OPENSSL "(that needs uprobes, OpenSSL with symbols, and an AEAD cipher)"
#define USE_RUN "start the server with 'ttft run --gpu'"

/* A %s stands for the warning's subject. */
static const char *const messages[WARNING_CODES] = {
	[WARNING_TLS] = "some connections use TLS that ttft cannot read " NEEDS_OPENSSL
			"; trace the server behind the TLS proxy",
	[WARNING_TLS_LATE] =
		"a process was already using TLS when ttft attached, so a request in progress then may have no record; later requests are read",
	[WARNING_BYPASSED] =
		"some socket data moves by io_uring, sendfile or splice, which ttft cannot "
		"read; those requests are lost or missing",
	[WARNING_HTTP2] =
		"some connections use HTTP/2, which ttft cannot read; they get no records",
	[WARNING_HTTP2_MIDWAY] =
		"some HTTP/2 connections were open before the trace, so some of their headers cannot be decoded; have the clients reconnect",
	[WARNING_CHANNEL_UNKNOWN] =
		"the engine's messages were not understood on %s, so the engine's time is unattributed; please report this release",
	[WARNING_CHANNEL_MISREAD] =
		"what ttft read from the messages of %s disagrees with some HTTP replies, so the engine's time is unattributed for those requests; please report this release",
	[WARNING_CHANNEL_PARTLY_READ] =
		"ttft cannot read prompt or cached token counts from the messages of %s, so they are null unless a reply gives them; please report this release",
	[WARNING_POOLING] =
		"the engine also runs pooling requests, such as embeddings; they have no "
		"first token, and get no record",
	[WARNING_UNMATCHED] =
		"the engine also runs requests from an API that ttft does not read, such as "
		"transcriptions; they get no record",
	[WARNING_SCHEDULING] =
		"the engine's scheduling is %s, although its options say otherwise; ttft goes by what the engine does",
	[WARNING_LIMIT] =
		"a request went past one of ttft's limits and is lost; see docs/reference/limits.md",
	[WARNING_NO_MARKS] =
		"the engine does not report when it schedules a request, so queue and prefill time are unattributed; %s",
	[WARNING_GPU_NOT_BUILT] = NO_GPU "this ttft was built without CUPTI's headers; run "
					 "scripts/install-cupti.sh, and build it again",
	[WARNING_GPU_NO_CUDA] =
		NO_GPU "no process of the server has started CUDA; leave out --gpu, or "
		       "trace the host that has the GPUs",
	[WARNING_GPU_NO_AGENT] = NO_GPU
	"no process of the command started CUDA with ttft's agent; if the command clears its environment or starts a container, use 'ttft attach --gpu'",
	[WARNING_GPU_PTRACE] = NO_GPU
	"ptrace is refused, or a debugger is attached to the server; run ttft as root, or " USE_RUN,
	[WARNING_GPU_NO_SAFE_POINT] =
		NO_GPU "no thread of the server was waiting where the agent can "
		       "safely be loaded; try again, or " USE_RUN,
	[WARNING_GPU_SECCOMP] =
		NO_GPU "the server's seccomp filter might kill it for loading the "
		       "agent, or cannot be read; run ttft as root on the host, or " USE_RUN,
	[WARNING_GPU_UNSUPPORTED] =
		NO_GPU "loading into a running server needs x86-64, glibc 2.31 or "
		       "later, and no shadow stack; " USE_RUN,
	[WARNING_GPU_NOT_LOADED] = NO_GPU
	"the server did not load the agent, which needs /proc, a memfd and a new thread in the server; " USE_RUN,
	[WARNING_GPU_IN_USE] =
		NO_GPU "another ttft is tracing this server's GPU; stop that one first",
	[WARNING_GPU_NO_CUPTI] = NO_GPU "the server has no libcupti for CUDA 12.1 to 13; install "
					"NVIDIA's nvidia-cuda-cupti beside its CUDA runtime",
	[WARNING_GPU_TAKEN] = NO_GPU
	"another profiler, such as nsys or PyTorch's, has CUPTI; PyTorch's can keep it after its profile ends, so restart the server, with TEARDOWN_CUPTI=1 if you need both",
	[WARNING_GPU_REFUSED] = NO_GPU "CUPTI failed with error %s; look that up in NVIDIA's "
				       "cupti_result.h",
	[WARNING_GPU_LAPSED] =
		"GPU tracing stopped, because ttft did not run for 3 s; do not pause ttft or let its output block",
	[WARNING_GPU_OVERRUN] =
		"GPU tracing stopped, because CUPTI held 20 MiB of records without delivering them; please report the versions of CUDA and the server",
	[WARNING_GPU_FORK] =
		"a traced process forked, and the child's GPU time is not seen; if the child runs the model, have the server start its workers with spawn, not fork",
	[WARNING_GPU_FRAGILE] =
		"the server's CUPTI is older than 13.0 Update 1, and can crash when it is flushed or hang when it is stopped; ttft does both only between kernel launches",
	[WARNING_GPU_RESTARTED] =
		"CUPTI before 13.1 Update 1 can mislabel CUDA graphs after a first trace, so steps may be unattributed; restart the server to fix that",
	[WARNING_GPU_NO_THREAD_STATE] = NO_GPU
	"this kernel does not show what a thread is waiting for, as under gVisor, so the agent cannot be loaded safely into a running server; " USE_RUN,
	[WARNING_GPU_GRAPHS_UNSEEN] =
		"CUPTI gave no matching records for some CUDA graphs, so their steps are unattributed and the GPU's load may be understated; restart the server under 'ttft run --gpu', with the same --gpu-mode",
	[WARNING_GPU_NOT_LIGHT] =
		"the light mode needs CUPTI 12.5 or later, so every kernel is traced, for one window; --gpu=TIME sets its length",
	[WARNING_GPU_STILL_LIGHT] =
		"kernels inside CUDA graphs are not seen, because an earlier trace in the light mode did not finalize CUPTI; restart the server to see them",
	[WARNING_GPU_COSTLY] =
		"GPU tracing stopped, because CUPTI's records took most of a CPU core for 5 s, a cost that grows in long traces before CUPTI 13.4 Update 1; trace for less time, or upgrade CUPTI",
	[WARNING_GPU_STALE_NAMES] =
		"the server unloaded GPU code, after which CUPTI before 13.4 Update 1 can give a kernel an old name; the top kernels and the end of prefill may be wrong",
	[WARNING_GPU_MOCK] = "the GPU is a mock from ttft's tests, so no GPU time here is real",
	[WARNING_GPU_PIPELINE] =
		"GPU time is unattributed, because more than two steps are in flight at "
		"once, as with pipeline parallelism",
	[WARNING_GPU_WINDOW_OVER] =
		"the GPU window has ended, and later requests get no GPU times; "
		"--gpu=5m gives a longer one",
	[WARNING_GPU_STAYS] =
		"CUPTI was not finalized, so it stays in the server, idle; idle CUPTI may slow kernel launches until the server restarts",
	[WARNING_GPU_HAD_USER] =
		"another profiler has used CUPTI in this server; if that profiler is still running, ttft now gets its records, so restart it afterwards",
	[WARNING_GPU_NEVER_SERVED] =
		NO_GPU "the server never began to serve; for a program that has no "
		       "port, add --probes none",
	[WARNING_PROBE_MISSING] =
		NO_ENGINE "the server has no symbol for %s; use a build that is not "
			  "stripped, or report its version",
	[WARNING_PROBE_REFUSED] =
		NO_ENGINE "uprobes on the server were refused; run ttft as root, on a "
			  "kernel with CONFIG_UPROBE_EVENTS",
	[WARNING_PROBE_WRONG] = NO_ENGINE
	"what the uprobes read and the server's replies do not agree; please report the server's version",
	[WARNING_PROBE_BLIND] = NO_ENGINE "uprobes cannot follow %s",
	[WARNING_TWO_RECORDS] =
		"no id ties this server's HTTP requests to its engine's, so each has two records, and only the engine's is split; add --where pid=%s to keep only those",
	[WARNING_BENCH_BUSY] =
		"ttft bench could not keep up, so these times include its own delays; give it a core to itself, or share the load among several copies",
	[WARNING_BENCH_UNCOUNTED] =
		"the server does not report how many tokens a prompt has, so a word is taken for a token; turn on the server's usage reports, or give --prompts",
	[WARNING_BENCH_PROXY] =
		"the requests go through the proxy that the environment names, so these times include the proxy's; set no_proxy to bypass it",
	[WARNING_CLIENT_TLS] = "the client uses TLS that ttft cannot read " NEEDS_OPENSSL
			       "; point the client at a port without TLS, or use 'ttft bench'",
	[WARNING_PROFILE_REFUSED] =
		"there is no profile, because perf events were refused (%s); run ttft as root, "
		"where seccomp allows perf_event_open",
	[WARNING_PROFILE_PARTIAL] = "some of the server's threads are not in the profile (%s); run "
				    "ttft as root, with a higher limit on open files",
	[WARNING_PROFILE_NO_LIBDW] =
		"the profile's stacks stop at code that has no frame pointers; "
		"install libdw1, and use a ttft that is not linked statically",
	[WARNING_PROFILE_PYTHON] =
		"the profile has no Python functions for a process that runs %s; ttft reads release builds of CPython 3.10 to 3.14 that have the GIL",
	[WARNING_PROFILE_NO_MEMORY] =
		"the profile has no Python functions and no blocked stacks, because ttft may not read the server's memory; run ttft as root, or with CAP_SYS_PTRACE",
	[WARNING_PROBE_NO_PEER] = NO_ENGINE
	"no worker that ttft can see has a TCP connection to the server; run ttft as root where the workers run, and use the default orchestrator",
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
