/* Finds each copy of OpenSSL in a process, and attaches the TLS uprobes to it. */
#include "probe/attach/ciphers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/text.h"
#include "probe/libraries.h"
#include "probe/procfs.h"
#include "probe/server_file.h"

#define MAX_PROBED 256
#define MAX_PROBED_AHEAD 16 /* for an unknown engine; uprobes are slow to remove */
#define MAX_FILES 16	    /* files examined in each process */
/* A new TLS connection makes ttft search its process for libraries at most this often. */
#define SEARCH_PAUSE_NS (5 * NS_PER_S)
#define MAX_HOOKS 5

struct hook {
	const char *symbol;
	enum cipher_program program;
	bool is_optional;
};

/*
 * The hooks that finish a record are attached first, so that no record is half seen. TLS 1.2 makes
 * no final call, but OpenSSL 3 calls EVP_CIPHER_get_mode() right after decrypting.
 */
static const struct hook shared_hooks[MAX_HOOKS] = {
	{ "BIO_write", ON_ENCRYPTED },
	{ "EVP_DecryptFinal_ex", ON_DECRYPTED },
	{ "EVP_CIPHER_get_mode", ON_DECRYPTED, true },
	{ "EVP_DecryptUpdate", ON_DECRYPT },
	{ "EVP_EncryptUpdate", ON_ENCRYPT },
};

/* A static build may inline the functions above, so probe their callers, which costs more. */
static const struct hook static_hooks[MAX_HOOKS] = {
	{ "BIO_write", ON_ENCRYPTED },
	{ "EVP_CipherFinal_ex", ON_DECRYPTED },
	{ "EVP_CIPHER_get_mode", ON_DECRYPTED, true },
	{ "EVP_CipherUpdate", ON_UPDATE },
};

/* Prefixes of the files that may contain OpenSSL. The executable is searched too. */
static const char *const openssl_files[] = { "libcrypto", "libpython", "_ssl.", "libnode" };

struct file {
	dev_t device;
	ino_t inode;
	struct bpf_link *links[MAX_HOOKS];
};

struct probed {
	int pid;
	int64_t since_ns; /* when the last of its files was probed, or UNKNOWN */
	int64_t search_due_ns;
	size_t file_count;
	struct file files[MAX_FILES];
};

struct ciphers {
	struct tracer *tracer;
	struct event_sink sink;
	struct buffer all; /* struct probed */
};

struct ciphers *ciphers_new(struct tracer *tracer, struct event_sink sink)
{
	struct ciphers *ciphers = xzalloc(sizeof(*ciphers));

	ciphers->tracer = tracer;
	ciphers->sink = sink;
	return ciphers;
}

static void release_file(struct file *file)
{
	for (size_t i = MAX_HOOKS; i--;) {
		tracer_unprobe(file->links[i]);
		file->links[i] = NULL;
	}
}

static struct probed *find(const struct ciphers *ciphers, int pid)
{
	FOR_EACH_ITEM (struct probed, probed, &ciphers->all)
		if (probed->pid == pid)
			return probed;
	return NULL;
}

void ciphers_forget(struct ciphers *ciphers, int pid)
{
	struct probed *probed = find(ciphers, pid);

	if (!probed)
		return;
	for (size_t i = 0; i < probed->file_count; i++)
		release_file(&probed->files[i]);
	ciphers->all.size -= sizeof(*probed);
	memmove(probed, ciphers->all.data + ciphers->all.size, sizeof(*probed));
}

void ciphers_free(struct ciphers *ciphers)
{
	if (!ciphers)
		return;
	while (ciphers->all.size)
		ciphers_forget(ciphers, ((struct probed *)ciphers->all.data)->pid);
	buffer_free(&ciphers->all);
	free(ciphers);
}

static struct probed *find_or_add(struct ciphers *ciphers, int pid)
{
	struct probed new = { pid, UNKNOWN };

	if (!find(ciphers, pid) && ITEM_COUNT(new, &ciphers->all) < MAX_PROBED)
		buffer_append(&ciphers->all, &new, sizeof(new));
	return find(ciphers, pid);
}

/* Returns NULL if the file has been examined before, or there is no room. */
static struct file *add_file(struct probed *probed, const struct library *library)
{
	struct stat status;

	if (probed->file_count == MAX_FILES || fstat(library_fd(library), &status))
		return NULL;
	for (size_t i = 0; i < probed->file_count; i++)
		if (probed->files[i].device == status.st_dev &&
		    probed->files[i].inode == status.st_ino)
			return NULL;
	probed->files[probed->file_count] = (struct file){ status.st_dev, status.st_ino };
	return &probed->files[probed->file_count++];
}

static void probe_file(struct ciphers *ciphers, struct probed *probed,
		       const struct library *library)
{
	struct file *file = add_file(probed, library);
	uint64_t offsets[MAX_HOOKS] = {};

	if (!file)
		return;

	const struct hook *hooks =
		library_function(library, "SSL_new") ? static_hooks : shared_hooks;

	for (size_t i = 0; i < MAX_HOOKS && hooks[i].symbol; i++)
		if (!(offsets[i] = library_probe_offset(library, hooks[i].symbol)) &&
		    !hooks[i].is_optional)
			return;
	for (size_t i = 0; i < MAX_HOOKS; i++) {
		if (!offsets[i])
			continue;
		file->links[i] = tracer_probe_cipher(ciphers->tracer, hooks[i].program, probed->pid,
						     library_fd(library), offsets[i]);
		if (!file->links[i]) {
			release_file(file);
			return;
		}
	}
	probed->since_ns = clock_now_ns();
}

static void probe_mapped(struct ciphers *ciphers, struct probed *probed)
{
	struct buffer libraries = {};

	libraries_open_any(probed->pid, openssl_files, ARRAY_SIZE(openssl_files), &libraries);
	FOR_EACH_ITEM (struct library *, library, &libraries) {
		probe_file(ciphers, probed, *library);
		library_close(*library);
	}
	buffer_free(&libraries);
}

/*
 * Probes the system's libcrypto before the process has loaded it. A uprobe takes effect when the
 * process maps the file, even after an exec.
 */
static void probe_system(struct ciphers *ciphers, struct probed *probed)
{
	static const char *const folders[] = { "/usr/lib/x86_64-linux-gnu",
					       "/usr/lib/aarch64-linux-gnu", "/usr/lib64",
					       "/usr/lib" };
	struct buffer names = {};
	char path[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		names.size = 0;
		server_folder_list(probed->pid, folders[i], "libcrypto.so.", &names);
		for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1) {
			snprintf(path, sizeof(path), "%s/%s", folders[i], names.data + at);

			struct library *library =
				library_from_file(server_file_open(probed->pid, path));

			if (library)
				probe_file(ciphers, probed, library);
			library_close(library);
		}
	}
	buffer_free(&names);
}

static bool has_tls_argument(int pid, bool may_call)
{
	char **argv = procfs_argv(pid);
	bool found = false;

	for (char **argument = argv; *argument; argument++)
		found |= starts_with(*argument, "--ssl") || starts_with(*argument, "--tls") ||
			 (may_call && strstr(*argument, "https://"));
	free(argv);
	return found;
}

static bool may_use_tls(const struct ciphers *ciphers, const struct target *target,
			const struct target_process *process, bool has_tls_flag)
{
	if (target->engine)
		return has_tls_flag &&
		       (process->kind == PROCESS_LAUNCHER || process->kind == PROCESS_FRONT_END);
	/* A router that listens on no port is still starting. Any other program may be a client. */
	bool may_be_client = !target->request_ports.count && !target->proxy;

	return ITEM_COUNT(struct probed, &ciphers->all) < MAX_PROBED_AHEAD &&
	       (has_tls_flag || (may_be_client && procfs_has_mapped(process->pid, "/libssl")));
}

void ciphers_follow(struct ciphers *ciphers, const struct target *target)
{
	bool has_tls_flag = has_tls_argument(target_pid(target), !target->engine);
	struct probed *probed;

	FOR_EACH_ITEM (const struct target_process, process, &target->processes) {
		if (!may_use_tls(ciphers, target, process, has_tls_flag) ||
		    !(probed = find_or_add(ciphers, process->pid)))
			continue;
		probe_mapped(ciphers, probed);
		if (!known(probed->since_ns) && process->pid == target->root)
			probe_system(ciphers, probed);
	}
	/* An exit's record can be lost, and a process can become part of another server. */
	for (size_t i = ITEM_COUNT(struct probed, &ciphers->all); i--;) {
		int pid = ((struct probed *)ciphers->all.data)[i].pid;

		if (tracer_tag_of(ciphers->tracer, pid) != target->tag)
			ciphers_forget(ciphers, pid);
	}
}

int64_t ciphers_probe(struct ciphers *ciphers, int pid)
{
	struct probed *probed = find_or_add(ciphers, pid);
	int64_t now_ns = clock_now_ns();

	if (!probed || now_ns < probed->search_due_ns)
		return probed ? probed->since_ns : UNKNOWN;
	probed->search_due_ns = now_ns + SEARCH_PAUSE_NS;
	if (tracer_tag_of(ciphers->tracer, pid))
		probe_mapped(ciphers, probed);
	/* A short-lived client may have exited by now. */
	if (!known(probed->since_ns) && !tracer_tag_of(ciphers->tracer, pid))
		probed->since_ns = now_ns;
	if (probed->since_ns >= now_ns)
		event_send(&ciphers->sink, &(struct event){ EVENT_WARNING, now_ns,
							    .warning = { WARNING_TLS_LATE } });
	return probed->since_ns;
}
