#include "timeline/warnings.h"

#include <stdio.h>

#include "base/text.h"

#define NO_ENGINE "the engine's time is unattributed: "
#define NO_GPU "GPU time is not seen: "
#define NEEDS_OPENSSL "takes uprobes, and OpenSSL with symbols and an AEAD cipher"
#define USE_RUN "start the server with 'ttft run --gpu'"

/* A %s stands for the note's subject. */
static const char *const messages[NOTES] = {
	[NOTE_TLS] = "some connections use TLS that ttft cannot read, as it " NEEDS_OPENSSL
		     "; trace behind the TLS proxy",
	[NOTE_TLS_LATE] =
		"a process was already using TLS when ttft probed it, so a request of that moment may have no record; later ones are read",
	[NOTE_BYPASSED] =
		"some socket data moves by io_uring, sendfile or splice, which ttft cannot "
		"read; those requests are lost or missing",
	[NOTE_HTTP2] = "some connections use HTTP/2, which ttft cannot read; they get no records",
	[NOTE_HTTP2_MIDWAY] =
		"some HTTP/2 connections were open before the trace, so what their headers said is not all known; have the clients reconnect",
	[NOTE_LINK_UNKNOWN] = "the engine's link was not understood on %s, so its time is "
			      "unattributed; please report this release",
	[NOTE_LINK_MISREAD] =
		"what ttft read from the link of %s disagrees with the replies, so "
		"the engine's time is unattributed for those; please report this release",
	[NOTE_LINK_PARTLY_READ] =
		"ttft cannot read prompt or cached token counts from the link of %s, so "
		"they are null unless a reply gives them; please report this release",
	[NOTE_POOLING] = "the engine also runs pooling requests, such as embeddings; they have no "
			 "first token, and get no record",
	[NOTE_UNMATCHED] =
		"the engine also runs requests from an API that ttft does not read, such as "
		"transcriptions; they get no record",
	[NOTE_SCHEDULING] =
		"the engine's scheduling is %s, whatever its options say; ttft goes by what "
		"the engine does",
	[NOTE_LIMIT] = "a request went past one of ttft's limits and is lost; see docs/limits.md",
	[NOTE_NO_MARKS] = "the engine does not say when it schedules, so its queue and prefill are "
			  "unattributed; %s",
	[NOTE_GPU_NOT_BUILT] = NO_GPU "this ttft was built without CUPTI's headers; run "
				      "scripts/install-cupti.sh, and build it again",
	[NOTE_GPU_NO_CUDA] =
		NO_GPU "no process of the server has started CUDA; leave out --gpu, or "
		       "trace the host that has the GPUs",
	[NOTE_GPU_NO_AGENT] =
		NO_GPU "no process of the command started CUDA with ttft's agent; if it "
		       "clears its environment or starts a container, use 'ttft attach --gpu'",
	[NOTE_GPU_PTRACE] = NO_GPU "ptrace is refused, or a debugger has the server; run ttft as "
				   "root, or " USE_RUN,
	[NOTE_GPU_NO_SAFE_POINT] = NO_GPU "no thread of the server was waiting where the agent can "
					  "safely be loaded; try again, or " USE_RUN,
	[NOTE_GPU_SECCOMP] =
		NO_GPU "the server's seccomp filter might kill it for loading the "
		       "agent, or cannot be read; run ttft as root on the host, or " USE_RUN,
	[NOTE_GPU_UNSUPPORTED] = NO_GPU "loading into a running server needs x86-64, glibc 2.31 or "
					"later, and no shadow stack; " USE_RUN,
	[NOTE_GPU_NOT_LOADED] =
		NO_GPU "the server did not load the agent, which takes its own /proc, "
		       "a memfd and a thread; " USE_RUN,
	[NOTE_GPU_IN_USE] = NO_GPU "another ttft is tracing this server's GPU; stop that one first",
	[NOTE_GPU_NO_CUPTI] = NO_GPU "the server has no libcupti for CUDA 12.1 to 13; install "
				     "NVIDIA's nvidia-cuda-cupti beside its CUDA runtime",
	[NOTE_GPU_TAKEN] =
		NO_GPU "another profiler, such as nsys or PyTorch's, has CUPTI; stop it, "
		       "and attach again",
	[NOTE_GPU_REFUSED] = NO_GPU "CUPTI failed with error %s; look that up in NVIDIA's "
				    "cupti_result.h",
	[NOTE_GPU_LAPSED] =
		"GPU tracing stopped, because ttft stood still for 3 s; do not pause it "
		"or let its output block",
	[NOTE_GPU_OVERRUN] =
		"GPU tracing stopped, because CUPTI kept 20 MiB of records back; please "
		"report the versions of CUDA and the server",
	[NOTE_GPU_FORK] =
		"a traced process forked, and the child's GPU time is not seen; if it runs "
		"the model, have the server spawn its workers",
	[NOTE_GPU_FRAGILE] =
		"the server's CUPTI is older than 13.0 Update 1, and can crash in a flush "
		"or hang in a stop; ttft does both only between launches",
	[NOTE_GPU_RESTARTED] =
		"CUPTI before 13.1 Update 1 can mislabel graphs after a first trace, "
		"so steps may be unattributed; a restart of the server mends that",
	[NOTE_GPU_STAND_IN] =
		"the GPU is a stand-in from ttft's tests, so no GPU time here is real",
	[NOTE_GPU_PIPELINE] =
		"GPU time is unattributed, because more than two steps are in flight at "
		"once, as with pipeline parallelism",
	[NOTE_GPU_WINDOW_OVER] = "the GPU window has ended, and later requests get no GPU times; "
				 "--gpu=5m gives a longer one",
	[NOTE_GPU_STAYS] = "the GPU agent and CUPTI stay in the server, idle, until it exits; idle "
			   "CUPTI may still slow its launches",
	[NOTE_GPU_HAD_USER] =
		"another profiler has used CUPTI in this server; if it is still running, "
		"ttft has taken its records, so start it again afterwards",
	[NOTE_GPU_NEVER_SERVED] =
		NO_GPU "the server never began to serve; for a program that has no "
		       "port, add --probes none",
	[NOTE_PROBE_MISSING] = NO_ENGINE "the server has no symbol for %s; use a build that is not "
					 "stripped, or report its version",
	[NOTE_PROBE_REFUSED] =
		NO_ENGINE "uprobes on the server were refused; run ttft as root, on a "
			  "kernel with CONFIG_UPROBE_EVENTS",
	[NOTE_PROBE_WRONG] =
		NO_ENGINE "what the probes read and the server's replies do not agree; "
			  "please report its version",
	[NOTE_BENCH_BUSY] =
		"ttft bench could not keep up, so some of these times are its own; give it a core to itself, or share the load among several",
	[NOTE_BENCH_UNCOUNTED] =
		"the server gives no count of a prompt's tokens, so a word is taken for a token; turn on its usage, or give --prompts",
	[NOTE_BENCH_PROXY] =
		"the requests go through the proxy that the environment names, so these times are its too; set no_proxy to leave it out",
	[NOTE_CLIENT_TLS] = "the client uses TLS that ttft cannot read, as it " NEEDS_OPENSSL
			    "; point it at a plain port, or use 'ttft bench'",
	[NOTE_PROFILE_REFUSED] =
		"there is no profile, because perf events were refused (%s); run ttft as root, "
		"where seccomp allows perf_event_open",
	[NOTE_PROFILE_PARTIAL] = "some of the server's threads are not in the profile (%s); run "
				 "ttft as root, with a higher limit on open files",
	[NOTE_PROFILE_NO_LIBDW] = "the profile's stacks stop at code that has no frame pointers; "
				  "install libdw1, and use a ttft that is not linked statically",
	[NOTE_PROBE_NO_PEER] = NO_ENGINE
	"no worker that ttft can see has a TCP link to the server; run ttft as root beside the workers, and use the default orchestrator",
};

void notes_add(struct notes *notes, enum note note)
{
	notes->seen |= UINT64_C(1) << note;
}

void notes_add_about(struct notes *notes, enum note note, const char *subject)
{
	notes_add(notes, note);
	text_for_terminal(notes->subjects[note], sizeof(notes->subjects[note]), subject);
}

void notes_take(struct notes *notes, const struct event *event)
{
	int64_t note = event->note.code;

	if (note < 0 || note >= NOTES)
		return;
	notes_add(notes, note);
	if (event->note.subject)
		notes_add_about(notes, note, event->note.subject);
	else
		snprintf(notes->subjects[note], sizeof(notes->subjects[note]), "%d",
			 (int)event->note.detail);
}

const char *notes_text(const struct notes *notes, enum note note, char text[NOTE_TEXT_BYTES])
{
	if (!notes_has(notes, note))
		return NULL;
	snprintf(text, NOTE_TEXT_BYTES, messages[note], notes->subjects[note]);
	return text;
}
