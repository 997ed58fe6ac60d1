/* Recognises the few x86-64 instructions that prologue.h needs. */
#include "probe/prologue.h"

#include <string.h>

#define LONGEST_PASSED_BYTES 17 /* the saving of a canary */

/* A REX prefix can widen an operation, and extend the numbers of its registers. */
#define REX_EXTENDS_TARGET 1
#define REX_WIDE 0x48
#define REX_EXTENDED_PUSH 0x41

enum { RAX = 0, R10 = 10, R11 = 11 };

static bool is_emulated(const uint8_t *code)
{
	const uint8_t *push = code + (code[0] == REX_EXTENDED_PUSH);
	bool is_conditional_jump =
		(code[0] & 0xf0) == 0x70 || (code[0] == 0x0f && (code[1] & 0xf0) == 0x80);

	return (*push & 0xf8) == 0x50 || is_conditional_jump || code[0] == 0xe8 /* call */ ||
	       code[0] == 0xe9 /* jmp */ || code[0] == 0xeb /* a short jmp */;
}

/* The length of the stack protector's two instructions that copy its canary to the frame, or 0. */
static size_t canary_length(const uint8_t *code)
{
	/* mov %fs:0x28,%rax; then mov %rax,N(%rsp), where N has 8 bits or 32 */
	static const uint8_t load[] = { 0x64, 0x48, 0x8b, 0x04, 0x25, 0x28, 0, 0, 0 };
	static const uint8_t store_near[] = { 0x48, 0x89, 0x44, 0x24 };
	static const uint8_t store_far[] = { 0x48, 0x89, 0x84, 0x24 };

	if (memcmp(code, load, sizeof(load)) != 0)
		return 0;
	if (!memcmp(code + sizeof(load), store_near, sizeof(store_near)))
		return sizeof(load) + sizeof(store_near) + sizeof(int8_t);
	if (!memcmp(code + sizeof(load), store_far, sizeof(store_far)))
		return sizeof(load) + sizeof(store_far) + sizeof(int32_t);
	return 0;
}

/* The length of an instruction that changes no argument and no memory, or else 0. */
static size_t harmless_length(const uint8_t *code)
{
	static const uint8_t endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa };
	size_t prefix = (code[0] & 0xf0) == 0x40;
	uint8_t opcode = code[prefix], operands = code[prefix + 1];
	int target = (operands & 7) | (prefix && code[0] & REX_EXTENDS_TARGET ? 8 : 0);
	bool takes_from_rsp = code[0] == REX_WIDE && operands == 0xec;

	if (!memcmp(code, endbr64, sizeof(endbr64)))
		return sizeof(endbr64);
	if (operands < 0xc0) /* an operand is in memory */
		return 0;
	switch (opcode) {
	case 0x39: /* cmp, of two registers */
	case 0x85: /* test */
		return prefix + 2;
	case 0x31: /* xor */
	case 0x89: /* mov */
		return target == RAX || target == R10 || target == R11 ? prefix + 2 : 0;
	case 0x83: /* sub or cmp, with an 8-bit number */
		return takes_from_rsp || operands >= 0xf8 ? prefix + 3 : 0;
	case 0x81: /* sub, with a 32-bit number */
		return takes_from_rsp ? prefix + 6 : 0;
	default:
		return 0;
	}
}

size_t prologue_probe_offset(const uint8_t code[PROLOGUE_BYTES])
{
	for (size_t at = 0, length = 1; length && at + LONGEST_PASSED_BYTES <= PROLOGUE_BYTES;
	     at += length) {
		if (is_emulated(code + at))
			return at;
		length = canary_length(code + at) ?: harmless_length(code + at);
	}
	return 0;
}
