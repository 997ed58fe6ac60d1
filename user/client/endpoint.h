/* Where ttft bench sends, and how it spells a request. Errors are logged. */
#pragma once

#include "base/curl.h"
#include "client/documents.h"

#define API_NAMES "chat, completions or messages"
#define MAX_HEADERS 32

/* The user's part. All but url may be NULL. */
struct endpoint_options {
	const char *url, *api, *model, *extra_body, *ca_path;
	const char *headers[MAX_HEADERS + 1];
	bool is_insecure;
	int64_t timeout_ns;
};

struct endpoint {
	const struct endpoint_options *options;
	const struct api *api;
	const struct dialect *dialect;
	const char *key;
	char *url, *models_url, *path, *peer, *model;
	struct json_object *extra;
	struct curl_slist *headers;
	bool gives_ids; /* the user has set X-Request-Id */
};

/* Checks the options, and sends nothing. Free it in either case. */
int endpoint_init(struct endpoint *endpoint, const struct endpoint_options *options);
/* Asks the server for its model, unless one was given. */
int endpoint_find_model(struct endpoint *endpoint);
void endpoint_free(struct endpoint *endpoint);

bool endpoint_takes_messages(const struct endpoint *endpoint);
/* Whether its API has max_completion_tokens beside max_tokens. */
bool endpoint_takes_completion_limit(const struct endpoint *endpoint);
/*
 * prompt is a string or a list, and is taken over. members is an object or NULL: its members
 * replace bench's own, and those of --extra-body replace both.
 */
struct json_object *endpoint_body(const struct endpoint *endpoint, struct json_object *prompt,
				  struct json_object *members, int64_t max_tokens);
void endpoint_configure(const struct endpoint *endpoint, CURL *handle);

/* One line on a failure and its cure. reply is the start of the server's, and ends with a NUL. */
void endpoint_explain(const struct endpoint *endpoint, const char *what, CURLcode code, long status,
		      const char *reply);
