/* Posts spans to a collector with libcurl. */
#include "output/export/otlp_collector.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/curl.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "output/export/otlp_spans.h"

#define TRACES_PATH "/v1/traces"
#define POST_TIMEOUT_MS 10000L
#define MAX_RESPONSE_BYTES KIB

struct collector {
	const char *version;
	CURL *handle;
	struct curl_slist *headers;
	char name[300];
	struct buffer resource, request, response;
};

const char *otel_variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

/* Trims and percent-decodes text in place. Returns NULL if the result has a control character. */
static char *decode(char *text)
{
	char *to = text;

	for (const char *from = text + strspn(text, " \t"); *from; from++) {
		*to = *from == '\t' ? ' ' : *from;
		if (*from == '%' && isxdigit((unsigned char)from[1]) &&
		    isxdigit((unsigned char)from[2])) {
			*to = (char)strtol((char[]){ from[1], from[2], '\0' }, NULL, 16);
			from += 2;
		}
		if (iscntrl((unsigned char)*to++))
			return NULL;
	}
	while (to > text && to[-1] == ' ')
		to--;
	*to = '\0';
	return text;
}

struct pair {
	const char *key, *value;
};

/* Reads "KEY=VALUE,..." into pairs, which point into *text. The caller frees both. */
static int read_pairs(const char *name, char **text, struct buffer *pairs)
{
	char *rest = *text = xstrdup(otel_variable(name));

	for (char *value; (value = strsep(&rest, ","));) {
		struct pair pair = { decode(strsep(&value, "=")) };

		if (pair.key && !*pair.key && !value)
			continue;
		if (!pair.key || !*pair.key || !value || !(pair.value = decode(value)))
			return log_error(-EDESTADDRREQ,
					 "cannot read %s; write it as KEY=VALUE,KEY=VALUE", name);
		buffer_append(pairs, &pair, sizeof(pair));
	}
	return 0;
}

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
	static const char own[] = "OTEL_EXPORTER_OTLP_TRACES_HEADERS";
	struct buffer pairs = {};
	char *text;
	int error =
		read_pairs(otel_variable(own) ? own : "OTEL_EXPORTER_OTLP_HEADERS", &text, &pairs);

	add_header(collector, "Content-Type", "application/x-protobuf");
	add_header(collector, "Expect", "");
	FOR_EACH_ITEM (const struct pair, pair, &pairs)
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
	buffer_append(&pairs, &(struct pair){ "service.name", "ttft" }, sizeof(struct pair));
	buffer_append(&pairs, &(struct pair){ "host.name", host.nodename }, sizeof(struct pair));

	int error = read_pairs("OTEL_RESOURCE_ATTRIBUTES", &text, &pairs);
	struct pair service = { "service.name", otel_variable("OTEL_SERVICE_NAME") };

	if (service.value)
		buffer_append(&pairs, &service, sizeof(service));
	/* If a key is repeated, its last value wins. */
	FOR_EACH_ITEM (const struct pair, pair, &pairs) {
		bool is_last = true;

		FOR_EACH_ITEM (const struct pair, other, &pairs)
			is_last &= other <= pair || strcmp(other->key, pair->key) != 0;
		if (is_last)
			spans_describe(&collector->resource, pair->key, pair->value);
	}
	buffer_free(&pairs);
	free(text);
	return error;
}

static void complete_path(CURLU *url)
{
	char *given = NULL;

	curl.url_get(url, CURLUPART_PATH, &given, 0);
	if (!given)
		return;
	if (ends_with(given, "/"))
		given[strlen(given) - 1] = '\0';

	char *path = joined(given, ends_with(given, TRACES_PATH) ? "" : TRACES_PATH, "");

	curl.url_set(url, CURLUPART_PATH, path, 0);
	free(path);
	curl.free(given);
}

static int set_url(struct collector *collector, const char *given)
{
	char *whole = joined(strstr(given, "://") ? "" : "http://", given, "");
	char *host = NULL, *port = NULL, *target = NULL;
	CURLU *url = curl.url();

	if ((!strncasecmp(whole, "http://", 7) || !strncasecmp(whole, "https://", 8)) &&
	    !curl.url_set(url, CURLUPART_URL, whole, 0)) {
		complete_path(url);
		curl.url_get(url, CURLUPART_HOST, &host, 0);
		curl.url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
		curl.url_get(url, CURLUPART_URL, &target, 0);
	}

	bool is_valid = host && port && target;

	if (is_valid) {
		snprintf(collector->name, sizeof(collector->name), "%s:%s", host, port);
		curl.easy_setopt(collector->handle, CURLOPT_URL, target);
	}
	curl.free(host);
	curl.free(port);
	curl.free(target);
	curl.url_cleanup(url);
	free(whole);
	/* The message omits the URL, which may hold a password. */
	if (!is_valid)
		return log_error(-EDESTADDRREQ,
				 "--otlp got no HTTP URL; give one like http://localhost:4318");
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
	curl.easy_setopt(handle, CURLOPT_TIMEOUT_MS, POST_TIMEOUT_MS);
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

/* Copies the certificate now, because ttft may be confined by the time libcurl opens it. */
static int read_certificate(struct collector *collector, const char *url)
{
	const char *path = otel_variable("OTEL_EXPORTER_OTLP_CERTIFICATE");
	char copy[FILE_COPY_NAME_BYTES];

	if (!path || strncasecmp(url, "https://", 8) != 0)
		return 0;
	if (!file_copy(path, copy))
		return -ENOENT;
	curl.easy_setopt(collector->handle, CURLOPT_CAINFO, copy);
	return 0;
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
						 read_certificate(new, url);
	if (error) {
		collector_close(new);
		return error;
	}
	configure(new, give_up_ns);
	*collector = new;
	return 0;
}

void collector_close(struct collector *collector)
{
	curl.easy_cleanup(collector->handle);
	curl.slist_free_all(collector->headers);
	buffer_free(&collector->resource);
	buffer_free(&collector->request);
	buffer_free(&collector->response);
	free(collector);
}

const char *collector_name(const struct collector *collector)
{
	return collector->name;
}

struct delivery collector_post(struct collector *collector, const struct buffer *spans)
{
	CURL *handle = collector->handle;
	struct delivery delivery = {};
	curl_off_t retry_after_s = 0;
	long status = 0;

	spans_wrap(&collector->request, &collector->resource, collector->version, spans);
	collector->response.size = 0;
	curl.easy_setopt(handle, CURLOPT_POSTFIELDSIZE, (long)collector->request.size);
	curl.easy_setopt(handle, CURLOPT_POSTFIELDS, collector->request.data);

	CURLcode code = curl.easy_perform(handle);

	curl.easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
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
