/*
 * Reads the messages between vLLM's API server and its engine core. Each is a MessagePack array
 * whose fields have no names, and releases add, remove and reorder those fields. So a field is
 * found by the shape of its value, and not by its position.
 *
 * Most shapes are unique in their message. A request's prompt is the list of integers. A step's
 * stamp is the float, and its statistics are the map that has "num_running_reqs". An output's
 * events are the list of maps that have a timestamp.
 *
 * An output's id, tokens and finish reason are a plain string, list and integer, as other fields
 * are too. But a running server never changes its layout, so these are found by elimination, in
 * struct output_layout. Every position starts as a candidate, and is ruled out when an output has
 * the wrong shape there. The id's position is proven when it holds an id that was submitted. The
 * finish reason's is proven when it is nil until a job's last output, and then says "length" just
 * as the job reaches its max_tokens, or when it has ended eight jobs.
 *
 * A message that can still be read in two ways is refused. What was read is later checked against
 * the HTTP replies: see timeline/check.h.
 */
#pragma once

#include "engine/engine.h"
#include "wire/codec/msgpack.h"

/* Fields past this many are not looked at. */
#define MAX_FIELDS 64

/* A set of positions in a message, a bit for each. */
typedef uint64_t positions_t;

struct fields {
	struct msgpack at[MAX_FIELDS];
	size_t count;
};

/* What one front end's outputs have shown of their layout. All zeros means nothing yet. */
struct output_layout {
	positions_t not_id, not_tokens, not_finish; /* ruled out for each of those fields */
	positions_t seen_nil;
	bool id_is_proven, finish_is_proven;
	int finishes; /* jobs that ended with a code at the only candidate position */
};

/* Kept in the LRU map under a job's id, but only until the layout is proven. */
struct job_progress {
	int64_t max_tokens, tokens;
	positions_t last_integers; /* where its latest output had integers */
};

/* Splits an array into fields, and returns the value after it. Any other value has no fields. */
static inline struct msgpack fields_read(struct fields *fields, struct msgpack array)
{
	fields->count = array.type == MSGPACK_ARRAY ? MIN(array.size, MAX_FIELDS) : 0;
	return msgpack_items(array, fields->at, fields->count);
}

/* A request's sampling parameter, from whichever map has it. */
struct msgpack fields_parameter(const struct fields *fields, const char *name);

static inline bool layout_is_proven(const struct output_layout *layout)
{
	return layout->id_is_proven && layout->finish_is_proven;
}

/* Each of these gives NULL, UNKNOWN or false for a value of another shape. */
const char *shape_id(struct msgpack value, char to[MAX_ID_BYTES]);
int64_t shape_count(struct msgpack value);
/* A float from 0 to most, times scale. */
int64_t shape_scaled(struct msgpack value, double most, double scale);
/* A NumPy array or a PyTorch tensor: [dtype, shape, data]. */
bool shape_is_tensor(struct msgpack value);
/* The length of a list of token ids, or of a flat tensor of them. */
int64_t shape_token_count(struct msgpack value);

static inline int64_t shape_stamp_ns(struct msgpack value)
{
	return shape_scaled(value, MAX_STAMP_S, NS_PER_S);
}

/* Each of these sends no event, and returns false, if it cannot read all of its message. */
bool vllm_read_request(const struct origin *origin, const struct output_layout *layout,
		       struct msgpack request);
bool vllm_read_aborts(const struct origin *origin, struct msgpack ids);
bool vllm_read_step(const struct origin *origin, struct output_layout *layout, struct msgpack step);

/*
 * As fields_read(), for a request. If its token ids are a list, they are decoded on the way, which
 * costs no more than stepping over them. Returns those, which the caller must free, or NULL.
 */
uint32_t *fields_read_request(struct fields *fields, struct msgpack request);
/*
 * Sends EVENT_JOB_PROMPT if the request's token ids can be read. They are `listed`, which this may
 * change, or else an array in its fields. A long array's data is the attachment, so call this once
 * with none, and again if one comes.
 */
void vllm_read_prompt(const struct origin *origin, const struct fields *fields,
		      const struct event *submit, uint32_t *listed, struct bytes attachment);
void vllm_read_attachment(const struct origin *origin, struct msgpack request,
			  struct bytes attachment);

/* One job's part of a step. Its strings are in the message. */
struct job_output_message {
	struct msgpack id; /* no string, for a job from before the trace if its place is unproven */
	struct msgpack events;
	const char *finish_reason;
	int64_t tokens, prompt_tokens, cached_tokens, external_cached_tokens;
};

/* Reads one output, and learns from it. remembered may be NULL. */
bool vllm_read_output(struct output_layout *layout, struct lru_map *remembered,
		      const struct fields *fields, struct job_output_message *output);

/* Whether an id starts as those of the generation APIs do. */
bool vllm_is_generation_id(const char *id);
