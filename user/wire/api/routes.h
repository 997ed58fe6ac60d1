/* Recognises a request to a generation API by its path, or failing that by its body. */
#pragma once

#include "wire/api/formats.h"

/* The keep_depth for a request's body: only its top-level fields are read. */
#define REQUEST_JSON_DEPTH 1

/* One path of a generation API. */
struct api_route {
	const char *path;
	const struct reply_format *format; /* NULL if it must be guessed from each reply event */
	bool exact;		 /* otherwise path is a suffix, as a gateway may add a prefix */
	bool streams_by_default; /* when the request has no "stream" field */
	bool is_shared;		 /* the path also serves other requests, so the body must tell */
};

/* Takes a path without its query. Returns NULL if no generation API has that path. */
const struct api_route *route_for_path(const char *path);
/* The route of a request whose path was not seen. */
const struct api_route *route_unknown(void);
/* For a shared or unknown route: whether the request's body clearly asks for a generation. */
bool route_is_generation(const struct api_route *route, struct json body);
/*
 * For a path that is not a generation's: the well-known endpoint that it ends in, such as
 * "/metrics", or NULL. Only that ending is kept, because the rest of a path may be a secret.
 */
const char *route_other_endpoint(const char *path);
/* Whether a call to this path empties the engine's prefix cache. */
bool route_resets_cache(const char *path);
