/*
 * Shell completion. The scripts in packaging/completion/ know nothing about ttft's options: on each
 * Tab they run 'ttft __complete WORD...', with the words after "ttft" up to the cursor. The last
 * word is the one to complete, and may be empty. This interface is private to those scripts.
 *
 * The first line of the reply is an action and a number:
 *   words N    Each further line is a candidate, a tab and a description. The candidate replaces
 *              the last word after its first N characters, and a space follows.
 *   parts N    As "words", but no space follows, because the word may go on.
 *   files N    The last word, after its first N characters, is a file name.
 *   command N  The words after the first N are another program's command line.
 */
#pragma once

#include "cli/options/table.h"

#define COMPLETE_COMMAND "__complete"

/* Prints the reply. commands ends with NULL, and count is at least 1. */
void complete_print(const struct command *const *commands, char *const *words, int count);
