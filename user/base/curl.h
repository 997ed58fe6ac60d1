/* Loads libcurl when it is first needed, so that most commands run on a host without it. */
#pragma once

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

/* curl.h wraps these in macros that count their arguments, which would break the list below. */
#undef curl_easy_getinfo
#undef curl_easy_setopt
#undef curl_multi_setopt

#define CURL_FUNCTIONS(X) \
	X(easy_cleanup) \
	X(easy_getinfo) \
	X(easy_init) \
	X(easy_perform) \
	X(easy_setopt) \
	X(easy_strerror) \
	X(global_init) \
	X(multi_add_handle) \
	X(multi_cleanup) \
	X(multi_info_read) \
	X(multi_init) \
	X(multi_remove_handle) \
	X(multi_setopt) \
	X(multi_socket_action) \
	X(slist_append) \
	X(slist_free_all) \
	X(url) \
	X(url_cleanup) \
	X(url_get) \
	X(url_set) \
	X(free) \
	X(version_info)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration */
#define AS_CURL_MEMBER(name) typeof(curl_##name) *name;
extern struct curl {
	CURL_FUNCTIONS(AS_CURL_MEMBER)
} curl;

/* Fills in the struct curl. Returns 0, or a negative errno after logging what to install. */
int curl_load(void);
