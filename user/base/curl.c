/* Loads libcurl with dlopen(). */
#include "base/curl.h"

#include <dlfcn.h>
#include <errno.h>

#include "base/log.h"

/* 7.80 is the first release with a callback just before a request is sent. */
#define LEAST_VERSION 0x075000

struct curl curl;

int curl_load(void)
{
	void *library = dlopen("libcurl.so.4", RTLD_NOW) ?: dlopen("libcurl-gnutls.so.4", RTLD_NOW);
	bool is_whole = library;

#define LOAD(name) is_whole = is_whole && (curl.name = dlsym(library, "curl_" #name));
	CURL_FUNCTIONS(LOAD)
	if (!is_whole || curl.version_info(CURLVERSION_FIRST)->version_num < LEAST_VERSION ||
	    curl.global_init(CURL_GLOBAL_DEFAULT))
		return log_error(-ENOENT,
				 "bench and --otlp need libcurl 7.80 or later; install libcurl4");
	return 0;
}
