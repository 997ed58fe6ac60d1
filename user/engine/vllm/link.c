/*
 * The messages between vLLM's API server and its engine core: MessagePack arrays whose fields are
 * known by position. Each position's type is checked, so a release that moves a field is refused
 * and not misread.
 */
#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "engine/vllm/vllm.h"
#include "wire/msgpack.h"

enum { TAG_ADD, TAG_ABORT };
enum {
	ADD_ID,
	ADD_PROMPT,
	ADD_SAMPLING = 3,
	ADD_POOLING,
	ADD_LORA = 6,
	ADD_EXTERNAL_ID = 16,
	ADD_FIELDS
};
enum { STEP_RANK, STEP_OUTPUTS, STEP_STATS, STEP_STAMP, STEP_FIELDS };
enum {
	OUTPUT_ID,
	OUTPUT_TOKENS,
	OUTPUT_FINISH = 5,
	OUTPUT_EVENTS = 7,
	OUTPUT_CACHED = 10, /* or in a map, here or a little later */
	OUTPUT_FIELDS = 13,
};

#define ENGINE_DEAD "ENGINE_CORE_DEAD"

static const char *const finish_reasons[] = { "stop", "length", "abort", "error", "repetition" };

static bool is_nil_or(struct msgpack value, enum msgpack_type type)
{
	return value.type == MSGPACK_NIL || value.type == type;
}

static const char *id_of(struct msgpack value, char to[MAX_ID_BYTES])
{
	return value.type == MSGPACK_STRING ? text_copy(to, MAX_ID_BYTES, value.data, value.size) :
					      NULL;
}

static int64_t count_of(struct msgpack value)
{
	return value.type == MSGPACK_INTEGER && value.integer >= 0 && value.integer <= INT32_MAX ?
		       value.integer :
		       UNKNOWN;
}

/* A float that is in range, times scale. */
static int64_t scaled(struct msgpack value, double most, double scale)
{
	return value.type == MSGPACK_FLOAT && value.real >= 0 && value.real <= most ?
		       (int64_t)(value.real * scale) :
		       UNKNOWN;
}

static int64_t stamp_of(struct msgpack value)
{
	return scaled(value, MAX_STAMP_S, NS_PER_S);
}

/* A list of token ids, or NumPy's [dtype, shape, data]. */
static int64_t prompt_length(struct msgpack prompt)
{
	struct msgpack first = msgpack_first(prompt);

	if (first.type == MSGPACK_STRING)
		return count_of(msgpack_first(msgpack_next(first)));
	return first.type == MSGPACK_INTEGER ? prompt.size : UNKNOWN;
}

/* A LoRA request is [name, number, path, ...], in a place that releases have moved. */
static bool is_lora(struct msgpack value)
{
	struct msgpack name = msgpack_first(value);

	return value.type == MSGPACK_ARRAY && value.size >= 3 && name.type == MSGPACK_STRING &&
	       msgpack_next(name).type == MSGPACK_INTEGER;
}

static enum job_role role_of(struct msgpack sampling)
{
	struct msgpack transfer =
		msgpack_member(msgpack_member(sampling, "extra_args"), "kv_transfer_params");

	if (msgpack_is_true(msgpack_member(transfer, "do_remote_decode")))
		return JOB_PREFILL;
	return msgpack_is_true(msgpack_member(transfer, "do_remote_prefill")) ? JOB_DECODE :
										JOB_BOTH;
}

static enum deferral deferral_of(const struct msgpack *fields)
{
	struct msgpack sampling = fields[ADD_SAMPLING];

	if (role_of(sampling) == JOB_DECODE)
		return DEFERRAL_REMOTE_KV;
	if (msgpack_member(sampling, "structured_outputs").type == MSGPACK_MAP ||
	    msgpack_member(sampling, "guided_decoding").type == MSGPACK_MAP)
		return DEFERRAL_GRAMMAR;
	return is_lora(fields[ADD_LORA]) || is_lora(fields[ADD_LORA + 1]) ? DEFERRAL_LORA :
									    DEFERRAL_NONE;
}

static bool decode_add(const struct origin *origin, struct msgpack request)
{
	struct msgpack fields[ADD_FIELDS];
	char id[MAX_ID_BYTES], external_id[MAX_ID_BYTES];

	msgpack_items(request, fields, ADD_FIELDS);
	if (!id_of(fields[ADD_ID], id) || !is_nil_or(fields[ADD_PROMPT], MSGPACK_ARRAY) ||
	    !is_nil_or(fields[ADD_SAMPLING], MSGPACK_MAP) || !fields[ADD_POOLING].type)
		return false;
	if (fields[ADD_SAMPLING].type == MSGPACK_NIL) /* an embedding, or the like */
		return fields[ADD_POOLING].type != MSGPACK_NIL;

	/* If another field has taken this place, it may be a user's text: check before keeping. */
	bool has_external = id_of(fields[ADD_EXTERNAL_ID], external_id) && strstr(id, external_id);

	origin_send(origin,
		    (struct event){ EVENT_SUBMIT, .submit = { id, has_external ? external_id : NULL,
							      prompt_length(fields[ADD_PROMPT]),
							      UNKNOWN, deferral_of(fields),
							      role_of(fields[ADD_SAMPLING]) } });
	return true;
}

static bool decode_abort(const struct origin *origin, struct msgpack ids)
{
	struct msgpack item = msgpack_first(ids);
	char id[MAX_ID_BYTES];

	for (uint32_t i = 0; i < ids.size; i++, item = msgpack_next(item)) {
		if (!id_of(item, id))
			return false;
		origin_send(origin, (struct event){ EVENT_ABORT, .abort = { id } });
	}
	return true;
}

static bool decode_marks(const struct origin *origin, const char *id, struct msgpack events)
{
	struct msgpack event = msgpack_first(events);

	for (uint32_t i = 0; i < events.size; i++, event = msgpack_next(event)) {
		int64_t type = count_of(msgpack_member(event, "type"));
		int64_t stamp_ns = stamp_of(msgpack_member(event, "timestamp"));

		if (!known(type) || !known(stamp_ns))
			return false;
		/* vLLM's numbers are those of enum mark_type. */
		origin_mark(origin, id, type, stamp_ns);
	}
	return true;
}

static int64_t cached_tokens(const struct msgpack *fields)
{
	int64_t cached = count_of(fields[OUTPUT_CACHED]);

	for (int i = OUTPUT_CACHED; i < OUTPUT_FIELDS && !known(cached); i++)
		cached = count_of(msgpack_member(fields[i], "num_cached_tokens"));
	return cached;
}

/* It steps output on to the next. */
static bool decode_output(const struct origin *origin, struct msgpack *output, int64_t rank,
			  int64_t stamp_ns)
{
	struct msgpack fields[OUTPUT_FIELDS];
	char id[MAX_ID_BYTES];

	*output = msgpack_items(*output, fields, OUTPUT_FIELDS);
	if (!id_of(fields[OUTPUT_ID], id) || fields[OUTPUT_TOKENS].type != MSGPACK_ARRAY ||
	    msgpack_first(fields[OUTPUT_TOKENS]).type > MSGPACK_INTEGER ||
	    !is_nil_or(fields[OUTPUT_FINISH], MSGPACK_INTEGER) ||
	    !is_nil_or(fields[OUTPUT_EVENTS], MSGPACK_ARRAY) ||
	    !decode_marks(origin, id, fields[OUTPUT_EVENTS]))
		return false;
	if (!origin->sink)
		return true;

	int64_t finish = count_of(fields[OUTPUT_FINISH]);
	struct event event = { EVENT_OUTPUT, .output.id = id };

	if (known(finish))
		event.output.finish_reason = finish < (int64_t)ARRAY_SIZE(finish_reasons) ?
						     finish_reasons[finish] :
						     "other";
	event.output.rank = rank;
	event.output.stamp_ns = stamp_ns;
	event.output.tokens = fields[OUTPUT_TOKENS].size;
	event.output.cached_tokens = cached_tokens(fields);
	origin_send(origin, event);
	return true;
}

static bool decode_step(const struct origin *origin, struct msgpack step)
{
	struct msgpack fields[STEP_FIELDS];

	msgpack_items(step, fields, STEP_FIELDS);

	struct msgpack outputs = fields[STEP_OUTPUTS], stats = fields[STEP_STATS];
	struct msgpack output = msgpack_first(outputs);
	struct event event = { EVENT_STEP };

	event.step.rank = count_of(fields[STEP_RANK]);
	event.step.stamp_ns = stamp_of(fields[STEP_STAMP]);
	event.step.scheduled_ns = event.step.members = UNKNOWN;
	event.step.outputs = outputs.size;
	event.step.running = count_of(msgpack_member(stats, "num_running_reqs"));
	event.step.waiting = count_of(msgpack_member(stats, "num_waiting_reqs"));
	event.step.kv_usage_ppm = scaled(msgpack_member(stats, "kv_cache_usage"), 1, 1e6);
	if (!known(event.step.rank) || !known(event.step.stamp_ns) ||
	    outputs.type != MSGPACK_ARRAY ||
	    (stats.type != MSGPACK_NIL && !known(event.step.running)))
		return false;
	/* With neither, it answers a utility call. */
	if (outputs.size || known(event.step.running))
		origin_send(origin, event);
	for (uint32_t i = 0; i < outputs.size; i++)
		if (!decode_output(origin, &output, event.step.rank, event.step.stamp_ns))
			return false;
	return true;
}

static bool decode(const struct origin *origin, bool write, const struct zmtp_message *message)
{
	struct msgpack root = msgpack_open(message->body, message->size);

	if (write && message->tag > TAG_ABORT)
		return true;
	if (root.type != MSGPACK_ARRAY)
		return false;
	if (!write)
		return message->tag < 0 && decode_step(origin, root);
	return message->tag == TAG_ADD ? decode_add(origin, root) :
					 message->tag == TAG_ABORT && decode_abort(origin, root);
}

bool vllm_recognise(bool write, const struct zmtp_message *message, bool whole)
{
	unsigned char first = message->body[0];
	bool is_array = (first & 0xf0) == 0x90 || first == 0xdc;

	if (!is_array || (write ? message->tag != TAG_ADD : message->tag >= 0))
		return false;
	if (!whole) {
		/* A long array has a 2-byte count. Then comes an id, or the engine's index. */
		size_t at = first == 0xdc ? 3 : 1;
		unsigned char next = at < message->size ? message->body[at] : 0xff;

		return write ? (next & 0xe0) == 0xa0 || next == 0xd9 || next == 0xda :
			       next < 0x80 || next == 0xcc || next == 0xcd;
	}
	return msgpack_is_whole(message->body, message->size) &&
	       decode(&(struct origin){}, write, message);
}

int vllm_decode(bool write, const struct zmtp_message *message, const struct origin *origin)
{
	if (message->size == strlen(ENGINE_DEAD) &&
	    !memcmp(message->body, ENGINE_DEAD, message->size))
		return 0;
	if (!decode(&(struct origin){}, write, message))
		return -EINVAL;
	decode(origin, write, message);
	return 0;
}
