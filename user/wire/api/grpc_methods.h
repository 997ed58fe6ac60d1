/*
 * Describes the gRPC methods that take one generation request in each call, and reads their
 * messages by that description. The methods themselves are listed with the engines, whose names are
 * in their paths. No prompt, completion or token id is kept.
 */
#pragma once

#include "wire/codec/protobuf.h"

#define GRPC_ID_FIELD 1 /* in the request of every method */
#define MAX_GRPC_ID_BYTES 255
/* A request's fields with higher numbers are not looked at. */
#define MAX_REQUEST_FIELD 31
#define FIELD_BIT(number) (UINT32_C(1) << (number))

enum response_meaning {
	RESPONSE_NEW_IDS = 1, /* the packed ids of this response's tokens */
	RESPONSE_NEW_COUNT,   /* how many tokens this response has */
	RESPONSE_TOTAL,	      /* at a choice's end, all its tokens, or those of its last response */
	RESPONSE_PROMPT_TOKENS,
	RESPONSE_CACHED_TOKENS,
	RESPONSE_CHOICE,
	RESPONSE_FINISH_NAME,
	RESPONSE_FINISH_CODE, /* an index in finish_codes */
};

struct response_field {
	uint64_t path;
	enum response_meaning meaning;
};

struct response_format {
	const struct response_field *fields; /* ends with an empty row */
	const char *finish_codes[4];
	/* A response that counts the prompt's tokens and not the cached ones means 0 of them. */
	bool omits_zero_cached;
};

struct grpc_method {
	const char *path;
	/* NULL for a method that aborts the calls whose ids it is given. */
	const struct response_format *response;
	unsigned int model_field, stream_field; /* 0 if the request has none */
	bool always_streams;

	/*
	 * These recognise a request whose path was not seen. shape has a letter for each field,
	 * from field 1: n for an integer or a flag, f for a float, w for one word such as an id, m
	 * for bytes that are no such word, and b for any bytes. A request must also have one
	 * field of each set in needs.
	 */
	const char *shape;
	uint32_t needs[2];
};

/* Gives the known methods in turn, and NULL after the last. */
typedef const struct grpc_method *grpc_method_list(size_t index);

/* NULL if no method has that path. */
const struct grpc_method *grpc_method_for_path(grpc_method_list *list, const char *path);

/* Set method if the path is known, and leave the rest zero. */
struct grpc_request {
	const struct grpc_method *method;
	char id[MAX_GRPC_ID_BYTES + 1], model[MAX_FIELD_BYTES + 1];
	uint32_t present, nonzero;	   /* a FIELD_BIT for each such field */
	char shape[MAX_REQUEST_FIELD + 1]; /* the letter of each field that is present */
};

/* Whether a whole request could be of this method, which must be a generation. */
bool grpc_request_fits(const struct grpc_request *request, const struct grpc_method *method);
bool grpc_request_streams(const struct grpc_request *request, const struct grpc_method *method);

struct grpc_response {
	const struct response_format *format;
	bool has_known_field, has_wrong_type;
	int64_t new_tokens, total, prompt_tokens, cached_tokens, choice;
	const char *finish_reason; /* NULL unless a choice ends here */
};

struct grpc_response grpc_response_new(const struct response_format *format);

/* The context of each is the struct above. */
extern const struct protobuf_handler grpc_request_handler, grpc_response_handler;
