/* Recognises compilers by their program names. */
#include "probe/attach/compilers.h"

#include <string.h>

/*
 * Triton kernels are built with ptxas, FlashInfer's and DeepGEMM's with nvcc, and host code with a
 * C compiler.
 */
static const char *const compilers[] = {
	"ptxas", "ptxas-blackwell", "nvcc", "cicc",    "nvlink", "fatbinary", "tileiras",
	"ninja", "hipcc",	    "cc1",  "cc1plus", "clang",	 "clang++"
};

void compilers_take(const struct event_sink *sink, const struct socket_record *record,
		    const char *data)
{
	for (size_t i = 0; i < ARRAY_SIZE(compilers); i++)
		if (!strncmp(data, compilers[i], PROGRAM_NAME_BYTES))
			event_send(sink, &(struct event){ EVENT_COMPILER, (int64_t)record->time_ns,
							  .pid = record->pid,
							  .stall = { (int64_t)record->sent_ns,
								     compilers[i] } });
}
