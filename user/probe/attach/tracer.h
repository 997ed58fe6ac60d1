/* Loads the BPF programs of bpf/sockets.bpf.c, and tells them what to trace. Errors are logged. */
#pragma once

#include "probe/discover/target.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

struct tracer_options {
	bool force_sys_exit;
	size_t ring_bytes; /* a power of two */
	bool verbose;	   /* print the messages of libbpf and the verifier */
};

struct losses {
	int64_t total;
	int64_t by_slot[MAX_SERVERS]; /* a loss whose server is unknown counts in every slot */
};

/* The programs of bpf/tls.bpf.h. */
enum cipher_program { ON_ENCRYPT, ON_DECRYPT, ON_UPDATE, ON_ENCRYPTED, ON_DECRYPTED };

struct tracer;

#define NO_BPF "this kernel has no BPF, as under gVisor, so requests cannot be traced"
#define NO_BPF_HINT \
	"use another container runtime, or 'ttft run --gpu --probes none' for the GPU alone"

bool tracer_kernel_lacks_bpf(void);
/* Returns 0 if this user can trace on this host, or else a negative errno. */
int tracer_check(void);
/* Nothing is traced until tracer_follow(). The kernel unloads the programs if ttft dies. */
int tracer_start(const struct tracer_options *options, struct tracer **tracer);
void tracer_free(struct tracer *tracer);
/* How socket calls are traced: "tracepoint" or "sys_exit". */
const char *tracer_probes(const struct tracer *tracer);

/*
 * Traces the target's processes and ports; the BPF programs add later children themselves. Call it
 * again after each scan, to update what kind of process each one is.
 */
void tracer_follow(struct tracer *tracer, const struct target *target);
/* Stops tracing the target's remaining processes and ports. */
void tracer_forget(struct tracer *tracer, const struct target *target);
/* The tag of the process's server, or 0 if the process is not traced. */
uint32_t tracer_tag_of(const struct tracer *tracer, int pid);
/* Appends an int pid for each process that has the tag. */
void tracer_list_processes(const struct tracer *tracer, uint32_t tag, struct buffer *pids);
/* Stops copying the socket's bytes. */
void tracer_mute(struct tracer *tracer, uint64_t socket);

struct bpf_link;
/*
 * Sets a uprobe, in one process, at that offset of the file fd. Its records carry index, and hold
 * what spec says to read. Returns NULL if the kernel refuses.
 */
struct bpf_link *tracer_probe(struct tracer *tracer, int pid, int fd, uint64_t offset,
			      uint32_t index, const struct uprobe_spec *spec);
/* The same for a function of OpenSSL, which has a program of its own and no spec. */
struct bpf_link *tracer_probe_cipher(struct tracer *tracer, enum cipher_program program, int pid,
				     int fd, uint64_t offset);
void tracer_unprobe(struct bpf_link *link);

/* The descriptor of the ring buffer that all the programs write to. */
int tracer_ring_map(const struct tracer *tracer);
/* Counts the records lost since the last call. */
void tracer_count_losses(struct tracer *tracer, struct losses *losses);
/*
 * Appends a struct socket_name for each socket whose last record was lost. A socket's next record
 * normally reports the loss, but an idle socket sends no next record.
 */
void tracer_list_dropped(const struct tracer *tracer, struct buffer *names);
