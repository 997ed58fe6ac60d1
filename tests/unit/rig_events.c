/* Sends hand-made requests and engine events to the rig. */
#include "tests/unit/rig_events.h"

int64_t skew_ns;

void start(int64_t scheduling)
{
	rig_start();
	skew_ns = 0;
	rig_event(0,
		  (struct event){ EVENT_SERVER, .server = { "vllm", .scheduling = scheduling } });
	rig_event(0, (struct event){ EVENT_CHANNEL, .channel = { "vllm" } });
}

void request(double ms, const char *headers)
{
	rig_connect(ms);
	rig_post(ms, CHAT, headers, STREAM);
	rig_write(ms, STREAM_HEAD);
}

void submit(double ms, const char *id)
{
	rig_event(ms, (struct event){ EVENT_SUBMIT, .submit = { id, NULL, 10 } });
}

void step(double ms, int outputs, int running)
{
	rig_event(ms, (struct event){ EVENT_STEP, .step = { 0, AT(ms) + skew_ns, outputs, running,
							    .scheduled_ns = UNKNOWN, UNKNOWN } });
}

void mark(double seen_ms, const char *id, enum mark_type type, double ms)
{
	rig_event(seen_ms, (struct event){ EVENT_MARK, .mark = { id, type, AT(ms) + skew_ns } });
}

void output(double ms, const char *id)
{
	rig_event(ms, (struct event){ EVENT_OUTPUT,
				      .output = { id, NULL, 0, AT(ms) + skew_ns, 1, 0 } });
}

void first_output(double ms, const char *id, double scheduled_ms)
{
	step(ms, 1, 1);
	mark(ms, id, MARK_SCHEDULED, scheduled_ms);
	output(ms, id);
}

void write_choice(double ms, const char *id, int choice, const char *text)
{
	char event[256];

	snprintf(event, sizeof(event),
		 "data: {\"id\":\"%s\",\"choices\":[{\"index\":%d,\"text\":\"%s\"}]}\n\n", id,
		 choice, text);
	rig_chunk(ms, event);
}

void answer(double ms, const char *id)
{
	write_choice(ms, id, 0, "a");
	rig_chunk(ms, "");
}

void leave(double ms)
{
	rig_record(ms, (struct socket_record){ .kind = RECORD_PEER_LEFT });
}

void abort_job(double ms, const char *id)
{
	rig_event(ms, (struct event){ EVENT_ABORT, .abort = { id } });
}
