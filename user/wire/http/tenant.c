/* Reads a request's tenant, and turns an API key into a digest. */
#include "wire/http/tenant.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>

#include "base/log.h"
#include "base/text.h"

#define SECRET_VARIABLE "TTFT_TENANT_SECRET"
#define LEAST_SECRET_BYTES 16
#define DIGEST_BYTES 6
#define NAME_CHARACTERS \
	"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

static const char *const key_headers[] = { "authorization", "x-api-key", "api-key",
					   "x-goog-api-key", NULL };
static const char *const other_credentials[] = { "proxy-authorization", "cookie",
						 "x-litellm-api-key", NULL };

static enum { FROM_NOWHERE, FROM_HEADER, FROM_KEY, FROM_USER } chosen;
static const char *chosen_header[2];
static unsigned char secret[crypto_generichash_KEYBYTES];

static bool is_among(const char *name, const char *const *names)
{
	while (*names && strcasecmp(name, *names) != 0)
		names++;
	return *names;
}

static int choose_header(const char *name)
{
	if (!*name || name[strspn(name, NAME_CHARACTERS)] || strlen(name) > MAX_KEPT_HEADER_BYTES)
		return log_error(
			-EINVAL,
			"--tenant header:NAME takes only the header's name, as in header:x-tenant-id");
	if (is_among(name, key_headers) || is_among(name, other_credentials))
		return log_error(
			-EINVAL,
			"the header %s holds a credential, which ttft never keeps; --tenant key gives a digest of the API key",
			name);
	chosen = FROM_HEADER;
	chosen_header[0] = name;
	heads_keep_tenant(chosen_header);
	return 0;
}

static int choose_key(void)
{
	const char *given = getenv(SECRET_VARIABLE);

	if (given && strlen(given) < LEAST_SECRET_BYTES)
		return log_error(-EINVAL,
				 "%s is too short to be a secret; give it %d bytes or more",
				 SECRET_VARIABLE, LEAST_SECRET_BYTES);
	if (given)
		crypto_generichash(secret, sizeof(secret), (const unsigned char *)given,
				   strlen(given), NULL, 0);
	else if (getrandom(secret, sizeof(secret), 0) != sizeof(secret))
		return log_error(-EINVAL, "cannot draw a secret for --tenant key; set %s",
				 SECRET_VARIABLE);
	chosen = FROM_KEY;
	heads_keep_tenant(key_headers);
	return 0;
}

int tenant_choose(const char *source)
{
	if (starts_with(source, "header:"))
		return choose_header(source + strlen("header:"));
	if (!strcmp(source, "key"))
		return choose_key();
	if (strcmp(source, "user") != 0)
		return log_error(-EINVAL, "--tenant takes header:NAME, key or user");
	chosen = FROM_USER;
	return 0;
}

/* A key is the same tenant with or without its scheme, in whichever header it comes. */
static const char *digest_key(char to[TENANT_BYTES], const struct head *head, const char *key)
{
	char whole[MAX_KEPT_HEADER_BYTES + 24];
	unsigned char digest[crypto_generichash_BYTES];

	if (!strncasecmp(key, "bearer ", strlen("bearer ")))
		key += strlen("bearer") + strspn(key + strlen("bearer"), " ");

	int size = snprintf(whole, sizeof(whole), "%s %llx", key,
			    (unsigned long long)head->rest_of_tenant);

	crypto_generichash(digest, sizeof(digest), (const unsigned char *)whole, (size_t)size,
			   secret, sizeof(secret));
	sodium_bin2hex(stpcpy(to, "key-"), 2 * DIGEST_BYTES + 1, digest, DIGEST_BYTES);
	return to;
}

const char *tenant_of_head(const struct head *head, char to[TENANT_BYTES])
{
	const char *value = head_value(head, HEADER_TENANT);

	return value && chosen == FROM_KEY ? digest_key(to, head, value) : value;
}

const char *tenant_of_body(struct json body, char to[TENANT_BYTES])
{
	return chosen == FROM_USER ? json_string(json_get(body, "user"), to) : NULL;
}
