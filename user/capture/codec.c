/* The fields of each kind of event, and the one encoder and decoder that follow that table. */
#include "capture/codec.h"

#include <errno.h>
#include <string.h>

#include "capture/varint.h"

#define MAX_MAGNITUDE (INT64_C(1) << 62)

/* A name is text that is never NULL. */
enum field_type { FIELD_END, FIELD_INT, FIELD_TEXT, FIELD_NAME, FIELD_BYTES };

struct field {
	enum field_type type;
	unsigned int offset;
};

/* clang-format off */
#define INT(member) { FIELD_INT, offsetof(struct event, member) }
#define TEXT(member) { FIELD_TEXT, offsetof(struct event, member) }
#define NAME(member) { FIELD_NAME, offsetof(struct event, member) }
#define BYTES(member) { FIELD_BYTES, offsetof(struct event, member) }
#define PROMPT_MATCH INT(prompt.match.number), INT(prompt.match.length), \
	INT(prompt.match.parent), INT(prompt.match.shared), INT(prompt.match.repeated), \
	INT(prompt.match.steady), INT(prompt.match.like), INT(prompt.match.alike), \
	INT(prompt.match.has_new_salt), INT(prompt.match.skips_cache), INT(prompt.match.is_partial)
#define KIND(...) ((const struct field[]){ __VA_ARGS__ __VA_OPT__(,) { FIELD_END, 0 } })

/* The order of the fields is the file format: add only at the end of a row. */
static const struct field *const layouts[EVENT_KINDS] = {
	[EVENT_RUN] = KIND(TEXT(run.version), TEXT(run.host), TEXT(run.kernel), TEXT(run.probes),
		TEXT(run.cpu_model), TEXT(run.gpu_model), INT(run.cpus), INT(run.gpus),
		INT(run.began_ns)),
	[EVENT_LABEL] = KIND(NAME(label.key), NAME(label.value)),
	[EVENT_CLOCK] = KIND(INT(clock.wall_offset_ns)),
	[EVENT_SERVER] = KIND(INT(pid), TEXT(server.engine), TEXT(server.version), INT(server.port),
		INT(server.processes), INT(server.scheduling), INT(server.clock_offset_ns),
		INT(server.parallel.tensor), INT(server.parallel.pipeline), INT(server.parallel.data),
		TEXT(server.container), TEXT(server.pod), INT(server.scheduling_is_hint),
		INT(server.router_pid), TEXT(server.proxy)),
	[EVENT_WATERMARK] = KIND(),
	[EVENT_LOST] = KIND(INT(lost.count), INT(lost.until_ns)),
	[EVENT_WARNING] = KIND(INT(warning.code), INT(warning.detail), TEXT(warning.subject)),
	[EVENT_LIMIT] = KIND(INT(limit.records)),
	[EVENT_LOAD] = KIND(INT(load.concurrency), INT(load.mean_gap_ns), INT(load.warm_up),
		INT(load.shared_prefix_tokens), INT(load.seed), INT(load.is_replay)),
	[EVENT_PIECE] = KIND(INT(piece.series), INT(piece.number), INT(piece.checkpoint_events),
		INT(piece.is_selective)),
	[EVENT_SETTING] = KIND(NAME(setting.name), INT(setting.value)),
	[EVENT_CACHE_RESET] = KIND(),

	[EVENT_REQUEST] = KIND(INT(exchange), INT(pid), TEXT(request.peer), TEXT(request.path),
		TEXT(request.request_id), TEXT(request.trace_id), INT(request.tcp),
		INT(request.arrived_ns), INT(request.first_read_ns), INT(request.port),
		INT(request.is_client), TEXT(request.parent_id), TEXT(request.tenant)),
	[EVENT_READ] = KIND(INT(exchange), INT(read.received_ns), INT(read.held_back_ns),
		INT(read.bytes), INT(read.stream), TEXT(read.model), TEXT(read.request_id),
		INT(read.thread), INT(read.repeated_bytes), TEXT(read.tenant)),
	[EVENT_REPLY] = KIND(INT(exchange), INT(reply.status), INT(reply.stream),
		INT(reply.first_byte_ns)),
	[EVENT_IDENTITY] = KIND(INT(exchange), TEXT(identity.response_id), TEXT(identity.model)),
	[EVENT_CHUNK] = KIND(INT(exchange), INT(chunk.choice), INT(chunk.content)),
	[EVENT_TRANSMITTED] = KIND(INT(exchange), INT(transmitted.sent_ns),
		INT(transmitted.rtt_ns), INT(transmitted.by_nagle)),
	[EVENT_USAGE] = KIND(INT(exchange), INT(usage.prompt_tokens), INT(usage.cached_tokens),
		INT(usage.output_tokens), INT(usage.prompt_ns)),
	[EVENT_FINISH] = KIND(INT(exchange), INT(finish.choice), TEXT(finish.reason)),
	[EVENT_ERROR] = KIND(INT(exchange)),
	[EVENT_LEFT] = KIND(INT(exchange), INT(left.left_ns)),
	[EVENT_END] = KIND(INT(exchange), INT(end.ending), INT(end.ended_ns)),
	[EVENT_SET_UP] = KIND(INT(exchange), INT(set_up.planned_ns), INT(set_up.dns_ns),
		INT(set_up.connect_ns), INT(set_up.tls_ns), INT(set_up.asked_prompt_tokens)),
	[EVENT_STALLED] = KIND(INT(exchange)),
	[EVENT_BODY_PROMPT] = KIND(INT(exchange), PROMPT_MATCH),

	[EVENT_CHANNEL] = KIND(INT(pid), NAME(channel.engine)),
	[EVENT_CHANNEL_LOST] = KIND(INT(pid)),
	[EVENT_SUBMIT] = KIND(INT(pid), NAME(submit.id), TEXT(submit.external_id),
		INT(submit.prompt_tokens), INT(submit.thread), INT(submit.deferral),
		INT(submit.role), TEXT(submit.adapter), TEXT(submit.shared_id), INT(submit.extras)),
	[EVENT_ABORT] = KIND(INT(pid), NAME(abort.id)),
	[EVENT_STEP] = KIND(INT(pid), INT(step.rank), INT(step.stamp_ns), INT(step.outputs),
		INT(step.running), INT(step.waiting), INT(step.kv_usage_ppm),
		INT(step.scheduled_ns), INT(step.members)),
	[EVENT_MARK] = KIND(INT(pid), NAME(mark.id), INT(mark.type), INT(mark.stamp_ns)),
	[EVENT_OUTPUT] = KIND(INT(pid), NAME(output.id), INT(output.rank), INT(output.stamp_ns),
		INT(output.tokens), INT(output.cached_tokens), TEXT(output.finish_reason),
		INT(output.prompt_tokens), INT(output.external_cached_tokens)),
	[EVENT_STEP_COUNTS] = KIND(INT(pid), INT(step_counts.rank), INT(step_counts.stamp_ns),
		INT(step_counts.counts[STEP_DEFERRED]), INT(step_counts.counts[STEP_PREEMPTED]),
		INT(step_counts.counts[STEP_FETCH_WAITING]), INT(step_counts.counts[STEP_FETCHING]),
		INT(step_counts.counts[STEP_FETCHED]), INT(step_counts.counts[STEP_DRAFTED]),
		INT(step_counts.counts[STEP_ACCEPTED])),
	[EVENT_ITERATION] = KIND(INT(pid), INT(iteration.rank), INT(iteration.stamp_ns),
		INT(iteration.prompt_tokens), INT(iteration.decode_tokens), INT(iteration.gpu_ns),
		INT(iteration.prompts), INT(iteration.decodes)),
	[EVENT_JOB_PROMPT] = KIND(INT(pid), NAME(prompt.id), PROMPT_MATCH),

	[EVENT_GPU_STATE] = KIND(INT(pid), INT(gpu_state.state), INT(gpu_state.since_ns),
		INT(gpu_state.rank), INT(gpu_state.cupti_version)),
	[EVENT_GPU_DEVICE] = KIND(INT(pid), INT(gpu_device.index), NAME(gpu_device.bus_id),
		NAME(gpu_device.name)),
	[EVENT_GPU_NAME] = KIND(INT(pid), INT(gpu_name.id), NAME(gpu_name.text)),
	[EVENT_GPU_CLOCK] = KIND(INT(pid), INT(gpu_clock.cupti_ns), INT(gpu_clock.host_ns)),
	[EVENT_GPU_WORK] = KIND(INT(pid), BYTES(gpu_work)),
	[EVENT_GPU_LOST] = KIND(INT(pid), INT(lost.count)),

	[EVENT_OTHER_CALL] = KIND(INT(pid), INT(stall.since_ns), TEXT(stall.name)),
	[EVENT_THROTTLED] = KIND(INT(throttled.since_ns), INT(throttled.periods),
		INT(throttled.throttled_ns), INT(throttled.quota_ns), INT(throttled.period_ns)),
	[EVENT_COMPILER] = KIND(INT(pid), INT(stall.since_ns), TEXT(stall.name)),
	[EVENT_SIDE_CALL] = KIND(INT(pid), INT(stall.since_ns), TEXT(stall.name)),

	[EVENT_SERVICE_WAIT] = KIND(INT(pid), INT(service_wait.since_ns),
		INT(service_wait.waited_ns), INT(service_wait.calls), INT(service_wait.waiter),
		INT(service_wait.thread), INT(service_wait.rank), NAME(service_wait.peer)),
	[EVENT_CHILD_LISTENS] = KIND(INT(pid), INT(child.started_ns)),
	[EVENT_CHILD_EXITED] = KIND(INT(pid), INT(child.started_ns)),
	[EVENT_MODEL_LOADS] = KIND(INT(pid)),

	[EVENT_PROFILE_START] = KIND(INT(pid), INT(profile_start.samples_blocked)),
	[EVENT_PROFILE_PROCESS] = KIND(INT(pid), INT(process.pid), INT(process.duty),
		INT(process.rank)),
	[EVENT_PROFILE_NAME] = KIND(INT(pid), INT(name.id), NAME(name.text), TEXT(name.file),
		INT(name.line)),
	[EVENT_PROFILE_FRAME] = KIND(INT(pid), INT(frame.id), INT(frame.caller), INT(frame.name)),
	[EVENT_PROFILE_SAMPLE] = KIND(INT(pid), INT(sample.pid), INT(sample.thread),
		INT(sample.frame), INT(sample.age_ns), INT(sample.length_ns)),
	[EVENT_PROFILE_WAIT] = KIND(INT(pid), INT(sample.pid), INT(sample.thread),
		INT(sample.frame), INT(sample.age_ns), INT(sample.length_ns)),
	[EVENT_PROFILE_LOST] = KIND(INT(pid), INT(lost.count)),
	[EVENT_PROFILE_BLOCKED] = KIND(INT(pid), INT(sample.pid), INT(sample.thread),
		INT(sample.frame), INT(sample.age_ns), INT(sample.length_ns)),
};
/* clang-format on */

static void put_bytes(struct buffer *to, struct bytes bytes)
{
	put_varint(to, bytes.size);
	buffer_append(to, bytes.data, bytes.size);
}

static void put_text(struct buffer *to, const char *text)
{
	put_bytes(to, (struct bytes){ text, text ? strlen(text) + 1 : 0 });
}

void event_encode(struct buffer *to, const struct event *event, int64_t *clock_ns)
{
	size_t start = to->size;

	buffer_append(to, "\0\0", 2);
	put_varint(to, event->kind);
	put_signed(to, event->time_ns - *clock_ns);
	*clock_ns = event->time_ns;
	for (const struct field *field = layouts[event->kind]; field->type; field++) {
		const void *value = (const char *)event + field->offset;

		if (field->type == FIELD_INT)
			put_signed(to, *(const int64_t *)value);
		else if (field->type == FIELD_BYTES)
			put_bytes(to, *(const struct bytes *)value);
		else
			put_text(to, *(const char *const *)value);
	}

	size_t size = to->size - start - 2;

	to->data[start] = (char)size;
	to->data[start + 1] = (char)(size >> 8);
}

static int64_t get_int(struct reader *from)
{
	int64_t value = get_signed(from);

	from->bad |= known(value) && (value > MAX_MAGNITUDE || value < -MAX_MAGNITUDE);
	return value;
}

static struct bytes get_bytes(struct reader *from)
{
	uint64_t size = get_varint(from);
	struct bytes bytes = { (const char *)from->at, MIN(size, (size_t)(from->end - from->at)) };

	from->bad |= bytes.size != size;
	from->at += bytes.size;
	return bytes;
}

static const char *get_text(struct reader *from, bool required)
{
	struct bytes text = get_bytes(from);

	from->bad |= text.size ? text.data[text.size - 1] != '\0' : required;
	return text.size ? text.data : NULL;
}

long event_decode(const char *data, size_t size, struct event *event, int64_t *clock_ns)
{
	const unsigned char *bytes = (const unsigned char *)data;

	if (size < 2)
		return 0;

	size_t total = event_size(data);

	if (size < total)
		return 0;

	struct reader from = { bytes + 2, bytes + total, false };
	uint64_t kind = get_varint(&from);
	int64_t step_ns = get_int(&from);

	*clock_ns += step_ns;
	*event = (struct event){ .time_ns = *clock_ns };
	if (from.bad || !known(step_ns) || *clock_ns < 0 || *clock_ns > MAX_MAGNITUDE)
		return -EINVAL;
	if (kind >= EVENT_KINDS || !layouts[kind])
		return (long)total;
	event->kind = kind;
	for (const struct field *field = layouts[kind]; field->type; field++) {
		void *value = (char *)event + field->offset;

		if (field->type == FIELD_INT)
			*(int64_t *)value = get_int(&from);
		else if (field->type == FIELD_BYTES)
			*(struct bytes *)value = get_bytes(&from);
		else
			*(const char **)value = get_text(&from, field->type == FIELD_NAME);
	}
	return from.bad ? -EINVAL : (long)total;
}
