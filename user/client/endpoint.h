/*
 * The server that ttft bench sends to: its URL, API, headers and request body. Errors are logged.
 */
#pragma once

#include "base/curl.h"
#include "client/documents.h"

#define API_NAMES "chat, completions or messages"
#define MAX_HEADERS 32

/* What the user gave. Every pointer but url may be NULL. */
struct endpoint_options {
	const char *url, *api, *model, *extra_body, *ca_path;
	const char *headers[MAX_HEADERS + 1];
	bool is_insecure;
	bool is_replay; /* the default API is then completions, and replies run to their limit */
	int64_t timeout_ns;
};

struct endpoint {
	const struct endpoint_options *options;
	const struct api *api;
	const struct api_route *api_route;
	const char *key;
	char *url, *models_url, *path, *peer, *model;
	struct json_object *extra;
	struct curl_slist *headers;
	bool has_user_request_id; /* the user has set X-Request-Id */
};

/* Checks the options, and sends nothing. Call endpoint_free() even if this fails. */
int endpoint_init(struct endpoint *endpoint, const struct endpoint_options *options);
/* Asks the server for its model, unless one was given. */
int endpoint_find_model(struct endpoint *endpoint);
void endpoint_free(struct endpoint *endpoint);

bool endpoint_takes_messages(const struct endpoint *endpoint);
/* Whether the API accepts max_completion_tokens as well as max_tokens. */
bool endpoint_takes_completion_limit(const struct endpoint *endpoint);
/*
 * Builds a request body, and takes ownership of prompt, which is a string or a list. members is an
 * object or NULL. Its members override the defaults, and --extra-body overrides both.
 */
struct json_object *endpoint_body(const struct endpoint *endpoint, struct json_object *prompt,
				  struct json_object *members, int64_t max_tokens);
void endpoint_configure(const struct endpoint *endpoint, CURL *handle);

/*
 * Logs why a request failed, with a hint. reply is the start of the server's reply,
 * as a string.
 */
void endpoint_log_failure(const struct endpoint *endpoint, const char *what, CURLcode code,
			  long status, const char *reply);
