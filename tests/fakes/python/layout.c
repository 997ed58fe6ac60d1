/*
 * What a CPython's own headers say of its structs. It is built with those headers and with ttft's
 * python_layout.c, as a library that check.py loads into that CPython.
 */
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#include "probe/profile/python_layout.h"

#define SAME(constant, value) _Static_assert((constant) == (value), #constant)
SAME(PYTHON_OBJECT_TYPE, offsetof(PyObject, ob_type));
SAME(PYTHON_OBJECT_LENGTH, offsetof(PyASCIIObject, length));
SAME(PYTHON_OBJECT_LENGTH, offsetof(PyVarObject, ob_size));
SAME(PYTHON_STRING_HASH, offsetof(PyASCIIObject, hash));
SAME(PYTHON_STRING_STATE, offsetof(PyASCIIObject, state));
SAME(PYTHON_BYTES_DATA, offsetof(PyBytesObject, ob_sval));
SAME(PYTHON_GIL_HOLDER, offsetof(struct _gil_runtime_state, last_holder));
SAME(PYTHON_GIL_LOCKED, offsetof(struct _gil_runtime_state, locked));
_Static_assert(PYTHON_GIL_BYTES <= sizeof(struct _gil_runtime_state), "PYTHON_GIL_BYTES");
_Static_assert(PYTHON_GIL_BYTES > offsetof(struct _gil_runtime_state, switch_mutex), "its locks");
#if PY_MINOR_VERSION >= 14
SAME(PYTHON_OWNED_BY_C, FRAME_OWNED_BY_INTERPRETER);
#elif PY_MINOR_VERSION >= 12
SAME(PYTHON_OWNED_BY_C, FRAME_OWNED_BY_CSTACK);
#endif

const struct python_layout expected = {
	.minor = PY_MINOR_VERSION,
	.runtime_interpreters = offsetof(_PyRuntimeState, interpreters.head),
	.interpreter_next = offsetof(PyInterpreterState, next),
	.interpreter_collecting = offsetof(PyInterpreterState, gc.collecting),
	.thread_next = offsetof(PyThreadState, next),
	.thread_id = offsetof(PyThreadState, thread_id),
	.code_file = offsetof(PyCodeObject, co_filename),
	.code_name = offsetof(PyCodeObject, co_name),
	.code_first_line = offsetof(PyCodeObject, co_firstlineno),
	.code_line_table = offsetof(PyCodeObject, co_linetable),
	.ascii_data = sizeof(PyASCIIObject),
	.compact_data = sizeof(PyCompactUnicodeObject),

#if PY_MINOR_VERSION == 10
	.interpreter_threads = offsetof(PyInterpreterState, tstate_head),
	.thread_frame = offsetof(PyThreadState, frame),
	.cframe_previous = offsetof(CFrame, previous),
	.frame_previous = offsetof(PyFrameObject, f_back),
	.frame_code = offsetof(PyFrameObject, f_code),
	.frame_instruction = offsetof(PyFrameObject, f_lasti),
	.code_qualified_name = offsetof(PyCodeObject, co_name),
#else
	.interpreter_threads = offsetof(PyInterpreterState, threads.head),
	.frame_previous = offsetof(_PyInterpreterFrame, previous),
	.code_qualified_name = offsetof(PyCodeObject, co_qualname),
	.code_instructions = offsetof(PyCodeObject, co_code_adaptive),
#endif

#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
	.cframe_frame = offsetof(_PyCFrame, current_frame),
	.cframe_previous = offsetof(_PyCFrame, previous),
	.frame_code = offsetof(_PyInterpreterFrame, f_code),
	.frame_instruction = offsetof(_PyInterpreterFrame, prev_instr),
#endif

#if PY_MINOR_VERSION == 11
	.frame_entry = offsetof(_PyInterpreterFrame, is_entry),
#endif

#if PY_MINOR_VERSION <= 11
	.gil = offsetof(_PyRuntimeState, ceval.gil),
#else
	.gil = offsetof(PyInterpreterState, ceval.gil),
	.frame_entry = offsetof(_PyInterpreterFrame, owner),
#endif

#if PY_MINOR_VERSION <= 12
	.thread_cframe = offsetof(PyThreadState, cframe),
#else
	.thread_frame = offsetof(PyThreadState, current_frame),
	.frame_code = offsetof(_PyInterpreterFrame, f_executable),
	.frame_instruction = offsetof(_PyInterpreterFrame, instr_ptr),
#endif
};

const int layout_words = sizeof(expected) / sizeof(expected.minor);

bool find_layout(struct python_layout *found)
{
	return python_layout_of(PY_VERSION_HEX, (const union debug_offsets *)&_PyRuntime, found);
}
