#include "tests/unit/unit.h"

#include "probe/prologue.h"

#define ENDBR64 0xf3, 0x0f, 0x1e, 0xfa
#define LOAD_CANARY 0x64, 0x48, 0x8b, 0x04, 0x25, 0x28, 0, 0, 0
#define FOUR_ENDBR64 ENDBR64, ENDBR64, ENDBR64, ENDBR64

/* The encodings are those that GNU as gives. */
TEST(a_uprobe_goes_on_the_first_emulated_instruction_that_still_has_the_arguments)
{
	static const struct {
		const char *text;
		size_t offset;
		uint8_t code[PROLOGUE_BYTES];
	} cases[] = {
		{ "push %rbp", 0, { 0x55 } },
		{ "endbr64; push %r15", 4, { ENDBR64, 0x41, 0x57 } },
		{ "endbr64; jmp", 4, { ENDBR64, 0xe9 } },
		{ "test %rdi,%rdi; je", 3, { 0x48, 0x85, 0xff, 0x0f, 0x84 } },
		{ "cmp $1,%esi; jg", 3, { 0x83, 0xfe, 0x01, 0x7f } },
		{ "sub $0x58,%rsp; call", 4, { 0x48, 0x83, 0xec, 0x58, 0xe8 } },
		{ "sub $0x555,%rsp; call", 7, { 0x48, 0x81, 0xec, 0x55, 0x05, 0, 0, 0xe8 } },
		{ "mov %rdi,%r10; push %rbx", 3, { 0x49, 0x89, 0xfa, 0x53 } },
		{ "sub $0x18,%rsp; a canary at 8(%rsp); xor %eax,%eax; test %edx,%edx; jle",
		  22,
		  { 0x48, 0x83, 0xec, 0x18, LOAD_CANARY, 0x48, 0x89, 0x44, 0x24, 0x08, 0x31, 0xc0,
		    0x85, 0xd2, 0x7e } },
		{ "a canary at 0x550(%rsp); call",
		  17,
		  { LOAD_CANARY, 0x48, 0x89, 0x84, 0x24, 0x50, 0x05, 0, 0, 0xe8 } },
		/* Each of these changes an argument or memory first, or is not understood. */
		{ "endbr64; mov %rdi,%rdx; push %rbx", 0, { ENDBR64, 0x48, 0x89, 0xfa, 0x53 } },
		{ "mov %rdi,%r8; push %rbx", 0, { 0x49, 0x89, 0xf8, 0x53 } },
		{ "mov %rax,0x50(%rax); push %rbx", 0, { 0x48, 0x89, 0x40, 0x50, 0x53 } },
		{ "sub $1,%esi; push %rbx", 0, { 0x83, 0xee, 0x01, 0x53 } },
		{ "sub $1,%r12; push %rbx", 0, { 0x49, 0x83, 0xec, 0x01, 0x53 } },
		{ "xor %edx,%edx; push %rbx", 0, { 0x31, 0xd2, 0x53 } },
		{ "a canary at 8(%rdi); push %rbx",
		  0,
		  { LOAD_CANARY, 0x48, 0x89, 0x47, 0x08, 0x53 } },
		{ "endbr64; ret; push %rbp", 0, { ENDBR64, 0xc3, 0x55 } },
		{ "only endbr64", 0, { FOUR_ENDBR64, FOUR_ENDBR64, FOUR_ENDBR64, FOUR_ENDBR64 } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (prologue_probe_offset(cases[i].code) != cases[i].offset)
			fail_msg("%s", cases[i].text);
}
