/* Fuzzes MessagePack, pickle and the engine adapters. Each step is one engine channel message. */
#include <stdlib.h>

#include "engine/engine.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bytes input = { (const char *)data, size }, step;
	struct event_sink sink = fuzz_start_timeline();
	struct lru_map remembered = {};
	struct prompt_index *prompts = prompt_index_new(1);

	for (struct step_head head; fuzz_next_step(&input, &head, &step); free((char *)step.data)) {
		struct zmtp_message message = { head.flags - 1, step.data, step.size,
						SCRIPT_START_NS + head.ticks * SCRIPT_TICK_NS };
		bool write = head.kind == RECORD_WRITE;

		for (int i = 0; engines[i] && step.size; i++) {
			struct origin origin = { &sink, &remembered, i + 1, message.time_ns,
						 prompts };

			if (!engines[i]->decode)
				continue;
			if (engines[i]->recognise(write, &message, false) &&
			    engines[i]->recognise(write, &message, true))
				origin_send(&origin,
					    (struct event){ EVENT_CHANNEL,
							    .channel = { engines[i]->name } });
			engines[i]->decode(write, &message, &origin);
			/* What follows in the input stands for the message's attachment. */
			if (write && engines[i]->decode_attachment)
				engines[i]->decode_attachment(&message, input, &origin);
		}
	}
	prompt_index_free(prompts);
	lru_map_free(&remembered);
	fuzz_finish_timeline();
	return 0;
}
