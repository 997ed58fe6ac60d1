/* Works out the URLs, headers and bodies of bench's requests, and explains their failures. */
#include "client/endpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/text.h"
#include "wire/api/routes.h"

#define MAX_MODELS_BYTES (4 * MIB)
#define MIN_SECRET_BYTES 6
#define CONNECT_TIMEOUT_MS 30000L

/* A URL's API is the first here whose path ends the URL. Without one, see choose_api(). */
static const struct api {
	const char *name, *path, *key_variable;
	bool has_messages, is_anthropic;
} apis[] = {
	{ "chat", "/chat/completions", "OPENAI_API_KEY", true },
	{ "completions", "/completions", "OPENAI_API_KEY" },
	{ "messages", "/messages", "ANTHROPIC_API_KEY", true, true },
};

static char *concat(const char *a, const char *b, const char *c)
{
	size_t size = strlen(a) + strlen(b) + strlen(c) + 1;
	char *text = xzalloc(size);

	snprintf(text, size, "%s%s%s", a, b, c);
	return text;
}

static char *url_part(CURLU *url, CURLUPart which)
{
	char *part = NULL;

	curl.url_get(url, which, &part, which == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0);

	char *copy = xstrdup(part ?: "");

	curl.free(part);
	return copy;
}

static char *with_path(CURLU *url, const char *path)
{
	curl.url_set(url, CURLUPART_PATH, path, 0);
	return url_part(url, CURLUPART_URL);
}

/* Chooses the API, and cuts the API's own suffix off path. Returns "/v1" if path still needs it. */
static const char *choose_api(struct endpoint *endpoint, char *path)
{
	const char *given = endpoint->options->api;
	/* Only completions takes token ids, which give a replay its exact lengths. */
	const char *name = given ?: endpoint->options->is_replay ? "completions" : "chat";
	const struct api *named = NULL, *found = NULL;

	while (ends_with(path, "/"))
		path[strlen(path) - 1] = '\0';
	for (const struct api *api = apis; api < apis + ARRAY_SIZE(apis); api++) {
		if (!strcmp(name, api->name))
			named = api;
		if (!found && ends_with(path, api->path))
			found = api;
	}
	endpoint->api = given ? named : found ?: named;
	if (found)
		path[strlen(path) - strlen(found->path)] = '\0';
	return found || ends_with(path, "/v1") ? "" : "/v1";
}

static int parse_url(struct endpoint *endpoint, CURLU *url)
{
	const char *given = endpoint->options->url;
	char *whole = concat(strstr(given, "://") ? "" : "http://", given, "");
	bool is_valid = (!strncasecmp(whole, "http://", 7) || !strncasecmp(whole, "https://", 8)) &&
			!curl.url_set(url, CURLUPART_URL, whole, 0);

	free(whole);
	if (!is_valid)
		return log_error(-EINVAL,
				 "that is not an HTTP URL; give one like http://localhost:8000");

	char *base = url_part(url, CURLUPART_PATH);
	const char *version = choose_api(endpoint, base);
	char *models = concat(base, version, "/models");
	char *host = url_part(url, CURLUPART_HOST), *port = url_part(url, CURLUPART_PORT);

	endpoint->path = concat(base, version, endpoint->api ? endpoint->api->path : "");
	endpoint->url = with_path(url, endpoint->path);
	endpoint->models_url = with_path(url, models);
	endpoint->peer = concat(host, ":", port);
	free(base);
	free(models);
	free(host);
	free(port);
	return endpoint->api ? 0 :
			       log_error(-EINVAL, "there is no API '%s'; give " API_NAMES,
					 endpoint->options->api);
}

static bool has_header(const struct endpoint *endpoint, const char *name)
{
	for (const char *const *header = endpoint->options->headers; *header; header++)
		if (!strncasecmp(*header, name, strcspn(name, ":") + 1))
			return true;
	return false;
}

static void add_default(struct endpoint *endpoint, const char *start, const char *rest)
{
	char *line = concat(start, rest, "");

	line[strcspn(line, "\r\n")] = '\0';
	if (!has_header(endpoint, start))
		endpoint->headers = curl.slist_append(endpoint->headers, line);
	free(line);
}

static int add_headers(struct endpoint *endpoint)
{
	const char *key = endpoint->key =
		getenv("TTFT_API_KEY") ?: getenv(endpoint->api->key_variable);

	for (const char *const *header = endpoint->options->headers; *header; header++) {
		if (strcspn(*header, ": ") == 0 || (*header)[strcspn(*header, ": ")] != ':' ||
		    strpbrk(*header, "\r\n"))
			return log_error(-EINVAL,
					 "a --header is malformed; write it as 'Name: value'");
		endpoint->headers = curl.slist_append(endpoint->headers, *header);
	}
	add_default(endpoint, "Content-Type: ", "application/json");
	/* Without this, curl would spend a round trip on "100 Continue" before a long prompt. */
	add_default(endpoint, "Expect:", "");
	if (key && *key)
		add_default(endpoint, "Authorization: Bearer ", key);
	if (key && *key && endpoint->api->is_anthropic)
		add_default(endpoint, "X-Api-Key: ", key);
	if (endpoint->api->is_anthropic)
		add_default(endpoint, "Anthropic-Version: ", "2023-06-01");
	endpoint->has_user_request_id = has_header(endpoint, "X-Request-Id:");
	return 0;
}

/* Returns NULL if the text is not JSON in UTF-8. */
static struct json_object *parse_utf8(const char *text)
{
	struct json_tokener *parser = json_tokener_new();

	json_tokener_set_flags(parser, JSON_TOKENER_VALIDATE_UTF8);

	struct json_object *value = json_tokener_parse_ex(parser, text, -1);

	json_tokener_free(parser);
	return value;
}

static int check_replay_keeps_lengths(const struct endpoint *endpoint)
{
	static const char *const keys[] = { "max_tokens", "max_completion_tokens", "prompt",
					    "messages" };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (json_object_object_get_ex(endpoint->extra, keys[i], NULL))
			return log_error(
				-EINVAL,
				"--replay sets each prompt and each reply's length; leave \"%s\" out of --extra-body",
				keys[i]);
	return 0;
}

int endpoint_init(struct endpoint *endpoint, const struct endpoint_options *options)
{
	CURLU *url = curl.url();

	*endpoint = (struct endpoint){ options, .extra = parse_utf8(options->extra_body ?: "{}") };

	int error = parse_url(endpoint, url) ?: add_headers(endpoint);

	curl.url_cleanup(url);
	if (!error)
		endpoint->api_route = route_for_path(
			endpoint->api->is_anthropic ? "/v1/messages" : "/v1/completions");
	endpoint->model =
		xstrdup(options->model ?: document_text(document_at(endpoint->extra, "model")));
	if (!error && !json_object_is_type(endpoint->extra, json_type_object))
		return log_error(
			-EINVAL,
			"--extra-body is not a JSON object in UTF-8; write it like '{\"temperature\": 0}'");
	if (!error && document_at(endpoint->extra, "stream"))
		return log_error(
			-EINVAL,
			"only a streamed reply shows its first token; leave \"stream\" out of --extra-body");
	return error ?: options->is_replay ? check_replay_keeps_lengths(endpoint) : 0;
}

void endpoint_free(struct endpoint *endpoint)
{
	free(endpoint->url);
	free(endpoint->models_url);
	free(endpoint->path);
	free(endpoint->peer);
	free(endpoint->model);
	json_object_put(endpoint->extra);
	curl.slist_free_all(endpoint->headers);
}

void endpoint_configure(const struct endpoint *endpoint, CURL *handle)
{
	const struct endpoint_options *options = endpoint->options;

	curl.easy_setopt(handle, CURLOPT_URL, endpoint->url);
	curl.easy_setopt(handle, CURLOPT_USERAGENT, "ttft-bench");
	/* Common clients use HTTP/1.1 too, and ttft can decode it at the server. */
	curl.easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	/* curl still decompresses the reply if the user's --header asks for compression. */
	curl.easy_setopt(handle, CURLOPT_ACCEPT_ENCODING, "identity");
	curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
	curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
	curl.easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)MAX(options->timeout_ns / NS_PER_MS, 1));
	curl.easy_setopt(handle, CURLOPT_SSL_VERIFYPEER, (long)!options->is_insecure);
	curl.easy_setopt(handle, CURLOPT_SSL_VERIFYHOST, options->is_insecure ? 0L : 2L);
	if (options->ca_path)
		curl.easy_setopt(handle, CURLOPT_CAINFO, options->ca_path);
}

static size_t append_reply(char *data, size_t one, size_t size, void *reply)
{
	(void)one;
	buffer_append(reply, data, size);
	return ((struct buffer *)reply)->size > MAX_MODELS_BYTES ? 0 : size;
}

int endpoint_find_model(struct endpoint *endpoint)
{
	if (endpoint->model)
		return 0;

	CURL *handle = curl.easy_init();
	struct buffer reply = {};
	long status = 0;

	endpoint_configure(endpoint, handle);
	curl.easy_setopt(handle, CURLOPT_URL, endpoint->models_url);
	curl.easy_setopt(handle, CURLOPT_HTTPHEADER, endpoint->headers);
	curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, append_reply);
	curl.easy_setopt(handle, CURLOPT_WRITEDATA, &reply);

	CURLcode code = curl.easy_perform(handle);

	curl.easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
	curl.easy_cleanup(handle);
	buffer_append_byte(&reply, '\0');

	struct json_object *list = json_tokener_parse(reply.data);

	endpoint->model = xstrdup(
		document_text(document_at(document_item(document_at(list, "data"), 0), "id")));
	if (code || status == 401 || status == 403)
		endpoint_log_failure(endpoint, "asking for the models", code, status, reply.data);
	else if (!endpoint->model)
		log_line("%s lists no model; name one with --model", endpoint->peer);
	json_object_put(list);
	buffer_free(&reply);
	return endpoint->model && !code ? 0 : -EIO;
}

bool endpoint_takes_messages(const struct endpoint *endpoint)
{
	return endpoint->api->has_messages;
}

bool endpoint_takes_completion_limit(const struct endpoint *endpoint)
{
	return endpoint->api->has_messages && !endpoint->api->is_anthropic;
}

static struct json_object *as_messages(struct json_object *prompt)
{
	if (!document_text(prompt))
		return prompt;

	struct json_object *messages = json_object_new_array(), *message = json_object_new_object();

	json_object_object_add(message, "role", json_object_new_string("user"));
	json_object_object_add(message, "content", prompt);
	json_object_array_add(messages, message);
	return messages;
}

/* A server that gets both token limits refuses or picks one, so either replaces both. */
static void set_members(const struct endpoint *endpoint, struct json_object *body,
			struct json_object *members)
{
	if (endpoint_takes_completion_limit(endpoint) &&
	    (document_at(members, "max_tokens") || document_at(members, "max_completion_tokens"))) {
		json_object_object_del(body, "max_tokens");
		json_object_object_del(body, "max_completion_tokens");
	}
	json_object_object_foreach(members, name, member)
		json_object_object_add(body, name, json_object_get(member));
}

struct json_object *endpoint_body(const struct endpoint *endpoint, struct json_object *prompt,
				  struct json_object *members, int64_t max_tokens)
{
	struct json_object *body = json_object_new_object();

	json_object_object_add(body, "model", json_object_new_string(endpoint->model));
	if (endpoint->api->has_messages)
		json_object_object_add(body, "messages", as_messages(prompt));
	else
		json_object_object_add(body, "prompt", prompt);
	json_object_object_add(body, "max_tokens", json_object_new_int64(max_tokens));
	json_object_object_add(body, "stream", json_object_new_boolean(true));
	if (!endpoint->api->is_anthropic)
		json_object_object_add(body, "stream_options",
				       json_tokener_parse("{\"include_usage\":true}"));
	if (endpoint->options->is_replay && !endpoint->api->is_anthropic)
		json_object_object_add(body, "ignore_eos", json_object_new_boolean(true));
	if (members)
		set_members(endpoint, body, members);
	set_members(endpoint, body, endpoint->extra);
	json_object_object_foreach(endpoint->extra, key, value) if (!value)
		json_object_object_del(body, key);
	return body;
}

static const char *hint_of(const struct endpoint *endpoint, CURLcode code, long status)
{
	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
		return "give its authority's certificate with --cacert, or use --insecure";
	if (code == CURLE_OPERATION_TIMEDOUT)
		return "check that it is up, or raise --timeout";
	if (code)
		return "check the URL, and that the server is up";
	if (status == 401 || status == 403)
		return "put its key in TTFT_API_KEY";
	if (status == 404 && endpoint->options->is_replay && !endpoint->api->has_messages)
		return "check the URL and --model, or add --api chat if the server has only that API";
	if (status == 404 || status == 405 || status / 100 == 3)
		return "check the URL, --api and --model";
	if (status / 100 != 4 || status == 429)
		return "see the server's log";
	return endpoint->options->is_replay ?
		       "check the server's context length; if it refuses ignore_eos, add --extra-body '{\"ignore_eos\": null}'" :
		       "check --prompt-tokens, --max-tokens and --extra-body";
}

/* Replaces each long word of the secret with asterisks, wherever it is in text. */
static void mask(char *text, const char *secret)
{
	for (size_t size; secret && *secret; secret += size + !size) {
		size = strcspn(secret, " \t\r\n:/?&=@");
		for (char *at = text;
		     size >= MIN_SECRET_BYTES && (at = memmem(at, strlen(at), secret, size));
		     at += size)
			memset(at, '*', size);
	}
}

/* Returns an allocated copy without credentials, since a server's error can quote the request. */
static char *without_secrets(const struct endpoint *endpoint, const char *message)
{
	const char *url = endpoint->options->url;
	char *text = xstrdup(message),
	     *user = strndup(url, strchr(url, '@') ? strcspn(url, "@") : 0);

	text[strcspn(text, "{[")] = '\0';
	mask(text, endpoint->key);
	mask(text, user);
	mask(text, strchr(url, '?'));
	for (const char *const *header = endpoint->options->headers; *header; header++)
		mask(text, strchr(*header, ':'));
	free(user);
	return text;
}

void endpoint_log_failure(const struct endpoint *endpoint, const char *what, CURLcode code,
			  long status, const char *reply)
{
	static const char *const paths[] = { "error.message", "message", "detail", "error" };
	struct json_object *document = json_tokener_parse(strchr(reply, '{') ?: "");
	const char *message = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(paths) && !message; i++)
		message = document_text(document_at(document, paths[i]));

	char *safe = without_secrets(endpoint, message ?: "");

	if (code)
		log_line("%s failed at %s: %s; %s", what, endpoint->peer, curl.easy_strerror(code),
			 hint_of(endpoint, code, status));
	else
		log_line("%s failed at %s, with status %ld%s%.300s; %s", what, endpoint->peer,
			 status, *safe ? ": " : "", safe, hint_of(endpoint, code, status));
	free(safe);
	json_object_put(document);
}
