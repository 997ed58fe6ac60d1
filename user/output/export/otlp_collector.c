/* Posts spans to a collector with libcurl. */
#include "output/export/otlp_collector.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/utsname.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/curl.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "output/export/otel_variables.h"
#include "output/export/otlp_spans.h"

#define TRACES_PATH "/v1/traces"
#define DEFAULT_ENDPOINT "http://localhost:4318"
#define DEFAULT_TIMEOUT_MS 10000L
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define MAX_RESPONSE_BYTES KIB

struct collector {
	const char *version;
	CURL *handle;
	struct curl_slist *headers;
	char name[300];
	char *url, *other_url; /* libcurl's; the other is tried after a refusal, until one has
				  worked */
	bool is_https, compresses;
	struct buffer resource, request, compressed, response;
};

static void append_text(struct buffer *to, const char *text)
{
	buffer_append(to, text, strlen(text));
}

/* Concatenates three texts. The caller frees the result. */
static char *joined(const char *first, const char *second, const char *third)
{
	struct buffer text = {};

	append_text(&text, first);
	append_text(&text, second);
	append_text(&text, third);
	buffer_append_byte(&text, '\0');
	return text.data;
}

static void add_header(struct collector *collector, const char *key, const char *value)
{
	char *line = joined(key, ": ", value);

	collector->headers = curl.slist_append(collector->headers, line);
	free(line);
}

static int add_headers(struct collector *collector)
{
	char name[VARIABLE_NAME_BYTES], *text;
	struct buffer pairs = {};

	otel_exporter_variable("HEADERS", name);

	int error = otel_read_pairs(name, &text, &pairs);

	add_header(collector, "Content-Type", "application/x-protobuf");
	add_header(collector, "Expect", "");
	FOR_EACH_ITEM (const struct otel_pair, pair, &pairs)
		add_header(collector, pair->key, pair->value);
	buffer_free(&pairs);
	free(text);
	return error;
}

static int describe_resource(struct collector *collector)
{
	struct utsname host = {};
	struct buffer pairs = {};
	char *text;

	uname(&host);
	buffer_append(&pairs, &(struct otel_pair){ "service.name", "ttft" },
		      sizeof(struct otel_pair));
	buffer_append(&pairs, &(struct otel_pair){ "host.name", host.nodename },
		      sizeof(struct otel_pair));

	int error = otel_read_pairs("OTEL_RESOURCE_ATTRIBUTES", &text, &pairs);
	struct otel_pair service = { "service.name", otel_variable("OTEL_SERVICE_NAME") };

	if (service.value)
		buffer_append(&pairs, &service, sizeof(service));
	/* If a key is repeated, its last value wins. */
	FOR_EACH_ITEM (const struct otel_pair, pair, &pairs) {
		bool is_last = true;

		FOR_EACH_ITEM (const struct otel_pair, other, &pairs)
			is_last &= other <= pair || strcmp(other->key, pair->key) != 0;
		if (is_last)
			spans_describe(&collector->resource, pair->key, pair->value);
	}
	buffer_free(&pairs);
	free(text);
	return error;
}

/* The URL with a path that ends in TRACES_PATH. It takes any last slash off `path`. */
static char *with_traces_path(CURLU *url, char *path)
{
	char *whole = NULL;

	if (ends_with(path, "/"))
		path[strlen(path) - 1] = '\0';

	char *longer = joined(path, ends_with(path, TRACES_PATH) ? "" : TRACES_PATH, "");

	curl.url_set(url, CURLUPART_PATH, longer, 0);
	curl.url_get(url, CURLUPART_URL, &whole, 0);
	free(longer);
	return whole;
}

enum url_kind { URL_EXACT, URL_BASE, URL_EITHER };

/*
 * The path of --otlp can be a base, as in /otlp, or a back end's own, as in /v2/trace/otlp. Only
 * the collector's answer tells for sure.
 */
static void choose_urls(struct collector *collector, CURLU *url, enum url_kind kind)
{
	char *path = NULL, *exact = NULL;

	curl.url_get(url, CURLUPART_PATH, &path, 0);
	curl.url_get(url, CURLUPART_URL, &exact, 0);
	if (!path) {
		curl.free(exact);
		return;
	}

	char *longer = with_traces_path(url, path);
	bool is_own = kind == URL_EXACT || (kind == URL_EITHER && strstr(path, "trace") &&
					    !ends_with(path, TRACES_PATH));

	collector->url = is_own ? exact : longer;
	collector->other_url = is_own ? longer : exact;
	if (kind != URL_EITHER || !*path || ends_with(path, TRACES_PATH)) {
		curl.free(collector->other_url);
		collector->other_url = NULL;
	}
	curl.free(path);
}

static int set_url(struct collector *collector, const char *option)
{
	char name[VARIABLE_NAME_BYTES] = "--otlp", *host = NULL, *port = NULL;
	const char *given = option ?: otel_exporter_variable("ENDPOINT", name) ?: DEFAULT_ENDPOINT;
	char *whole = joined(strstr(given, "://") ? "" : "http://", given, "");
	CURLU *url = curl.url();

	collector->is_https = !strncasecmp(whole, "https://", 8);
	if ((collector->is_https || !strncasecmp(whole, "http://", 7)) &&
	    !curl.url_set(url, CURLUPART_URL, whole, 0)) {
		curl.url_get(url, CURLUPART_HOST, &host, 0);
		curl.url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
		choose_urls(collector, url,
			    option		     ? URL_EITHER :
			    strstr(name, "_TRACES_") ? URL_EXACT :
						       URL_BASE);
	}

	bool is_valid = host && port && collector->url;

	if (is_valid)
		snprintf(collector->name, sizeof(collector->name), "%s:%s", host, port);
	curl.free(host);
	curl.free(port);
	curl.url_cleanup(url);
	free(whole);
	/* The message omits the URL, which may hold a password. */
	if (!is_valid)
		return log_error(-EDESTADDRREQ,
				 "%s got no HTTP URL; give one like " DEFAULT_ENDPOINT, name);
	return 0;
}

static size_t keep_response(char *data, size_t size, size_t count, void *context)
{
	struct buffer *response = context;

	buffer_append(response, data, MIN(size * count, MAX_RESPONSE_BYTES - response->size));
	return size * count;
}

/* A progress callback, which libcurl calls at least once a second. */
static int is_given_up(void *give_up_ns, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
		       curl_off_t sent)
{
	(void)to_get, (void)got, (void)to_send, (void)sent;
	return clock_now_ns() >= *(const _Atomic int64_t *)give_up_ns;
}

static void configure(struct collector *collector, const _Atomic int64_t *give_up_ns)
{
	CURL *handle = collector->handle;

	curl.easy_setopt(handle, CURLOPT_HTTPHEADER, collector->headers);
	curl.easy_setopt(handle, CURLOPT_USERAGENT, "ttft");
	curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
	curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, keep_response);
	curl.easy_setopt(handle, CURLOPT_WRITEDATA, &collector->response);
	curl.easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, is_given_up);
	curl.easy_setopt(handle, CURLOPT_XFERINFODATA, give_up_ns);
	curl.easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
#if LIBCURL_VERSION_NUM >= 0x075700
	/* Without this, aborting a POST would wait for a DNS server that does not answer. */
	curl.easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);
#endif
}

/* Copies the files now, because ttft may be confined by the time libcurl opens them. */
static int read_certificates(struct collector *collector)
{
	static const struct {
		const char *setting;
		CURLoption option;
	} files[] = { { "CERTIFICATE", CURLOPT_CAINFO },
		      { "CLIENT_CERTIFICATE", CURLOPT_SSLCERT },
		      { "CLIENT_KEY", CURLOPT_SSLKEY } };
	char name[VARIABLE_NAME_BYTES], copy[FILE_COPY_NAME_BYTES];

	for (size_t i = 0; i < ARRAY_SIZE(files) && collector->is_https; i++) {
		const char *path = otel_exporter_variable(files[i].setting, name);

		if (path && !file_copy(path, copy))
			return -ENOENT;
		if (path)
			curl.easy_setopt(collector->handle, files[i].option, copy);
	}
	return 0;
}

/* As OpenTelemetry asks, a value that cannot be used gets a warning, and the default. */
static void read_settings(struct collector *collector)
{
	char name[VARIABLE_NAME_BYTES], *rest;
	const char *value = otel_exporter_variable("TIMEOUT", name);
	long timeout_ms = value ? strtol(value, &rest, 10) : DEFAULT_TIMEOUT_MS;

	if (value && (*rest || timeout_ms < 0 || timeout_ms > INT32_MAX)) {
		log_line("%s is ignored; give a whole number of milliseconds", name);
		timeout_ms = DEFAULT_TIMEOUT_MS;
	}
	curl.easy_setopt(collector->handle, CURLOPT_TIMEOUT_MS, timeout_ms);

	value = otel_exporter_variable("COMPRESSION", name) ?: "none";
	collector->compresses = !strcasecmp(value, "gzip");
	if (collector->compresses)
		add_header(collector, "Content-Encoding", "gzip");
	else if (strcasecmp(value, "none") != 0)
		log_line("%s is ignored; give gzip or none", name);

	value = otel_exporter_variable("PROTOCOL", name);
	if (value && strcasecmp(value, "http/protobuf") != 0)
		log_line(
			"%s is ignored, since ttft sends only http/protobuf; give it the collector's "
			"HTTP port, which is usually 4318",
			name);
}

int collector_open(const char *url, const char *version, const _Atomic int64_t *give_up_ns,
		   struct collector **collector)
{
	int error = curl_load();

	if (error)
		return error;

	struct collector *new = xzalloc(sizeof(*new));

	new->version = version;
	new->handle = curl.easy_init();
	error = set_url(new, url)	       ?:
			add_headers(new)       ?:
			describe_resource(new) ?:
						 read_certificates(new);
	if (error) {
		collector_close(new);
		return error;
	}
	read_settings(new);
	configure(new, give_up_ns);
	*collector = new;
	return 0;
}

void collector_close(struct collector *collector)
{
	curl.easy_cleanup(collector->handle);
	curl.slist_free_all(collector->headers);
	buffer_free(&collector->resource);
	curl.free(collector->url);
	curl.free(collector->other_url);
	buffer_free(&collector->request);
	buffer_free(&collector->compressed);
	buffer_free(&collector->response);
	free(collector);
}

const char *collector_name(const struct collector *collector)
{
	return collector->name;
}

static const struct buffer *gzip(struct buffer *to, const struct buffer *from)
{
	z_stream zlib = { (Bytef *)from->data, (uInt)from->size };

	deflateInit2(&zlib, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, MAX_MEM_LEVEL,
		     Z_DEFAULT_STRATEGY);
	to->size = 0;
	zlib.avail_out = (uInt)deflateBound(&zlib, from->size);
	zlib.next_out = (Bytef *)buffer_reserve(to, zlib.avail_out);
	deflate(&zlib, Z_FINISH);
	to->size = zlib.total_out;
	deflateEnd(&zlib);
	return to;
}

static CURLcode post_to(struct collector *collector, const char *url, long *status)
{
	collector->response.size = 0;
	curl.easy_setopt(collector->handle, CURLOPT_URL, url);

	CURLcode code = curl.easy_perform(collector->handle);

	curl.easy_getinfo(collector->handle, CURLINFO_RESPONSE_CODE, status);
	return code;
}

static CURLcode post(struct collector *collector, long *status)
{
	CURLcode code = post_to(collector, collector->url, status);
	char *url = collector->url, *other_url = collector->other_url;

	if (other_url && !code && *status >= 300 && *status < 500 && *status != 429) {
		code = post_to(collector, other_url, status);
		url = collector->other_url;
		other_url = collector->url;
	}
	if (!code && *status / 100 == 2) {
		curl.free(other_url);
		collector->url = url;
		collector->other_url = NULL;
	}
	return code;
}

struct delivery collector_post(struct collector *collector, const struct buffer *spans)
{
	CURL *handle = collector->handle;
	struct delivery delivery = {};
	curl_off_t retry_after_s = 0;
	long status = 0;

	spans_wrap(&collector->request, &collector->resource, collector->version, spans);

	const struct buffer *body = collector->compresses ?
					    gzip(&collector->compressed, &collector->request) :
					    &collector->request;

	curl.easy_setopt(handle, CURLOPT_POSTFIELDSIZE, (long)body->size);
	curl.easy_setopt(handle, CURLOPT_POSTFIELDS, body->data);

	CURLcode code = post(collector, &status);

	curl.easy_getinfo(handle, CURLINFO_RETRY_AFTER, &retry_after_s);
	delivery.is_accepted = !code && status / 100 == 2;
	delivery.may_retry = code || status == 429 || (status >= 502 && status <= 504);
	delivery.retry_after_ns = MIN(retry_after_s, INT32_MAX) * NS_PER_S;
	delivery.rejected = delivery.is_accepted ? spans_rejected(&collector->response) : 0;
	if (code)
		snprintf(delivery.problem, PROBLEM_BYTES, "%s",
			 code == CURLE_ABORTED_BY_CALLBACK ? "it did not answer in time" :
							     curl.easy_strerror(code));
	else if (!delivery.is_accepted)
		snprintf(delivery.problem, PROBLEM_BYTES, "it answered %ld", status);
	else if (delivery.rejected)
		snprintf(delivery.problem, PROBLEM_BYTES, "it rejected some spans");
	return delivery;
}
