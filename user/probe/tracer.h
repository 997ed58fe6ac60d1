/* Loads the BPF programs, and yields their records. Errors are logged here. */
#pragma once

#include "probe/target.h"

struct tracer_options {
	bool force_sys_exit;
	size_t ring_bytes; /* a power of two */
	bool verbose;	   /* let libbpf and the verifier speak */
	void (*take)(void *context, const struct socket_record *record, const char *data);
	void *context;
};

struct losses {
	int64_t total;
	int64_t by_slot[MAX_SERVERS]; /* one whose server is not known counts in each */
};

struct tracer;

/* Says whether this host and this user can trace at all. */
int tracer_check(void);
/* It traces nothing until it is given a target. The kernel unloads it if ttft dies. */
int tracer_start(const struct tracer_options *options, struct tracer **tracer);
void tracer_free(struct tracer *tracer);
/* "tracepoint" or "sys_exit". */
const char *tracer_probes(const struct tracer *tracer);

/* Children born later are followed in the kernel. Calling it again updates the roles. */
void tracer_follow(struct tracer *tracer, const struct target *target);
/* Stops tracing what is left of it. */
void tracer_forget(struct tracer *tracer, const struct target *target);
/* Whether that process is traced, as part of any server. */
bool tracer_has(const struct tracer *tracer, int pid);
void tracer_mute(void *tracer, uint64_t socket);

struct bpf_link;
/* Probes the function at that offset of a file, in one process. NULL if the kernel refuses. */
struct bpf_link *tracer_probe(struct tracer *tracer, int pid, int fd, uint64_t offset,
			      uint32_t index, const struct recipe *recipe);
/* The same, with a program of its own in place of a recipe. */
struct bpf_link *tracer_probe_with(struct tracer *tracer, const char *program, int pid, int fd,
				   uint64_t offset);
void tracer_unprobe(struct bpf_link *link);

/* Readable when the ring is filling up. Otherwise records wait for the next drain. */
int tracer_fd(const struct tracer *tracer);
/*
 * Yields the waiting records, and says how many have been lost since the last call. Returns false
 * if it stopped early, because they come as fast as it takes them.
 */
bool tracer_drain(struct tracer *tracer, struct losses *losses);
