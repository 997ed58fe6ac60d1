/* The HTTP server for --prometheus, on libmicrohttpd. */
#include "output/export/prometheus.h"

#include <dlfcn.h>
#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

/* Each connection can hold a whole page of metrics in memory, so their number is limited. */
#define MAX_SCRAPERS 16U
#define SCRAPER_IDLE_S 10U
#define TEXT_FORMAT "text/plain; version=0.0.4; charset=utf-8"

/* libmicrohttpd is loaded when it is first needed, so that ttft starts on a host without it. */
#define MHD_FUNCTIONS(X) \
	X(add_response_header) \
	X(create_response_from_buffer) \
	X(destroy_response) \
	X(queue_response) \
	X(start_daemon) \
	X(stop_daemon)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration */
#define AS_MHD_MEMBER(name) typeof(MHD_##name) *name;
static struct {
	MHD_FUNCTIONS(AS_MHD_MEMBER)
} mhd;

struct prometheus {
	int listener; /* the daemon owns this once it starts */
	struct MHD_Daemon *daemon;
	pthread_mutex_t lock; /* a scrape holds it only to copy the metrics */
	struct metrics metrics;
	struct metrics snapshot; /* only the daemon's thread uses this */
};

static int load_library(void)
{
	void *library = dlopen("libmicrohttpd.so.12", RTLD_NOW);
	bool is_whole = library;

#define LOAD(name) is_whole = is_whole && (mhd.name = dlsym(library, "MHD_" #name));
	MHD_FUNCTIONS(LOAD)
	if (!is_whole)
		return log_error(-ENOENT,
				 "--prometheus needs libmicrohttpd; install libmicrohttpd12");
	return 0;
}

static int resolve(const char *address, struct addrinfo **found)
{
	const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : "";
	size_t size = colon ? (size_t)(colon - address) : 0;
	bool is_bracketed = size >= 2 && *address == '[' && colon[-1] == ']';
	long number = port[strspn(port, "0123456789")] ? 0 : strtol(port, NULL, 10);
	char host[NI_MAXHOST];

	text_copy(host, sizeof(host), address + is_bracketed, size - 2 * (size_t)is_bracketed);
	if (number < 1 || number > UINT16_MAX || (!is_bracketed && strpbrk(host, ":/")))
		return log_error(
			-EDESTADDRREQ,
			"--prometheus cannot be '%s'; give HOST:PORT, like 127.0.0.1:9464, "
			"[::1]:9464 or :9464",
			address);

	struct addrinfo hints = { .ai_flags = AI_PASSIVE | AI_NUMERICSERV,
				  .ai_socktype = SOCK_STREAM };
	int error = getaddrinfo(*host ? host : NULL, port, &hints, found);

	if (error)
		return log_error(-ENOENT,
				 "cannot serve metrics on %s: %s; give an address of this host",
				 address, gai_strerror(error));
	return 0;
}

/* Returns a socket, or a negative errno. */
static int listen_at(const struct addrinfo *place)
{
	int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), yes = 1;

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
	if (!bind(fd, place->ai_addr, place->ai_addrlen) && !listen(fd, SOMAXCONN))
		return fd;

	int error = errno;

	close(fd);
	return -error;
}

static int open_listener(const char *address)
{
	struct addrinfo *places;
	int error = resolve(address, &places), fd = -EADDRNOTAVAIL;

	if (error)
		return error;
	for (const struct addrinfo *place = places;
	     place && (fd == -EADDRNOTAVAIL || fd == -EAFNOSUPPORT); place = place->ai_next)
		fd = listen_at(place);
	freeaddrinfo(places);
	if (fd < 0)
		log_line("cannot serve metrics on %s: %s; %s", address, strerror(-fd),
			 fd == -EADDRINUSE ?
				 "give another port, or see who has it with 'ss -ltnp'" :
			 fd == -EACCES ? "give a port above 1023" :
					 "give an address of this host");
	return fd;
}

static struct MHD_Response *metrics_page(struct prometheus *prometheus)
{
	char *text = NULL;
	size_t size = 0;
	FILE *file = open_memstream(&text, &size);

	if (!file)
		return NULL;
	pthread_mutex_lock(&prometheus->lock);
	memcpy(&prometheus->snapshot, &prometheus->metrics,
	       offsetof(struct metrics, series) +
		       prometheus->metrics.series_count * sizeof(struct series));
	pthread_mutex_unlock(&prometheus->lock);
	metrics_write(file, &prometheus->snapshot);

	struct MHD_Response *page =
		fclose(file) ? NULL :
			       mhd.create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE);

	if (!page)
		free(text);
	return page;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the library gives the type */
static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_size, void **state)
{
	static char hint[] = "ttft answers GET /metrics.\n";
	bool reads = !strcmp(method, "GET") || !strcmp(method, "HEAD");
	bool is_scrape = reads && !strcmp(path, "/metrics");
	struct MHD_Response *page =
		is_scrape ?
			metrics_page(context) :
			mhd.create_response_from_buffer(strlen(hint), hint, MHD_RESPMEM_PERSISTENT);

	(void)version, (void)upload, (void)upload_size, (void)state;
	if (!page)
		return MHD_NO;
	mhd.add_response_header(page, "Content-Type", TEXT_FORMAT);
	mhd.add_response_header(page, "X-Content-Type-Options", "nosniff");

	enum MHD_Result result =
		mhd.queue_response(connection, is_scrape ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND, page);

	mhd.destroy_response(page);
	return result;
}

int prometheus_open(const char *address, const char *version, struct prometheus **prometheus)
{
	int fd = open_listener(address), error = fd < 0 ? fd : load_library();

	if (error) {
		if (fd >= 0)
			close(fd);
		return error;
	}

	struct prometheus *new = xzalloc(sizeof(*new));

	new->metrics.version = version;
	pthread_mutex_init(&new->lock, NULL);
	new->listener = fd;
	*prometheus = new;
	return 0;
}

int prometheus_start(struct prometheus *prometheus)
{
	sigset_t all, before;

	/* The daemon's thread inherits this mask, so only the main thread gets signals. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	prometheus->daemon = mhd.start_daemon(
		MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, prometheus,
		MHD_OPTION_LISTEN_SOCKET, prometheus->listener, MHD_OPTION_CONNECTION_LIMIT,
		MAX_SCRAPERS, MHD_OPTION_CONNECTION_TIMEOUT, SCRAPER_IDLE_S, MHD_OPTION_END);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!prometheus->daemon)
		return log_error(-EAGAIN, "cannot start the metrics server; check ulimit -a");
	return 0;
}

void prometheus_take(struct prometheus *prometheus, const struct record *record,
		     const struct run *run)
{
	pthread_mutex_lock(&prometheus->lock);
	metrics_add(&prometheus->metrics, record, run);
	pthread_mutex_unlock(&prometheus->lock);
}

void prometheus_set_health(struct prometheus *prometheus, const struct health *health)
{
	pthread_mutex_lock(&prometheus->lock);
	prometheus->metrics.health = *health;
	pthread_mutex_unlock(&prometheus->lock);
}

void prometheus_set_servers(struct prometheus *prometheus, const struct buffer *servers)
{
	pthread_mutex_lock(&prometheus->lock);
	metrics_set_servers(&prometheus->metrics, servers);
	pthread_mutex_unlock(&prometheus->lock);
}

void prometheus_stop(struct prometheus *prometheus)
{
	if (!prometheus)
		return;
	if (prometheus->daemon)
		mhd.stop_daemon(prometheus->daemon);
	else
		close(prometheus->listener);
	free(prometheus);
}
