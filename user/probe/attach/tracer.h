/* Loads the BPF programs, and tells them what to trace. Errors are logged here. */
#pragma once

#include "probe/discover/target.h"

struct tracer_options {
	bool force_sys_exit;
	size_t ring_bytes; /* a power of two */
	bool verbose;	   /* let libbpf and the verifier speak */
};

struct losses {
	int64_t total;
	int64_t by_slot[MAX_SERVERS]; /* one whose server is not known counts in each */
};

/* The programs of bpf/tls.bpf.h. */
enum cipher_program { ON_ENCRYPT, ON_DECRYPT, ON_UPDATE, ON_ENCRYPTED, ON_DECRYPTED };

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
/* The tag of the server that the process is traced as part of, or 0 if it is not traced. */
uint32_t tracer_tag_of(const struct tracer *tracer, int pid);
/* Appends an int for each process that has the tag. */
void tracer_list_processes(const struct tracer *tracer, uint32_t tag, struct buffer *pids);
void tracer_mute(struct tracer *tracer, uint64_t socket);

struct bpf_link;
/* Probes the function at that offset of a file, in one process. NULL if the kernel refuses. */
struct bpf_link *tracer_probe(struct tracer *tracer, int pid, int fd, uint64_t offset,
			      uint32_t index, const struct uprobe_spec *spec);
/* The same for a function of OpenSSL, which has a program of its own and no spec. */
struct bpf_link *tracer_probe_cipher(struct tracer *tracer, enum cipher_program program, int pid,
				     int fd, uint64_t offset);
void tracer_unprobe(struct bpf_link *link);

/* The descriptor of the ring that their records go to. */
int tracer_ring_map(const struct tracer *tracer);
/* Those since the last call. */
void tracer_count_losses(struct tracer *tracer, struct losses *losses);
/*
 * Appends a struct socket_name for each socket whose last record was lost. Its next would tell of
 * that, but one that has fallen silent has no next.
 */
void tracer_list_dropped(const struct tracer *tracer, struct buffer *names);
