/*
 * The causes that only a look at the other replicas shows. Two replicas are twins if they run the
 * same engine in the same role, and have served the same model, or one has served nothing yet.
 *
 * - Imbalance. A request queued, while a twin had no queue and under half as many open requests.
 *   Both are means over the wait and two seconds on each side, so the clocks need agree only
 * roughly.
 * - A slow replica. At equal sizes of batch, its steps take 1.5 times as long as most of its
 * twins'.
 * - A prefix on another replica. A traced router compares all prompts, and so names the request
 *   that a prompt goes on from, whose link shows which replica has it. With no router, it is a
 * guess from lengths: a prompt that comes just as another replica's reply ends, and is a little
 * longer than that prompt and reply together. Chance gives as many that are a little shorter, so
 * the guess counts only on a replica where the longer ones are nearly all.
 */
#pragma once

#include "analysis/hops/path.h"
#include "diagnose/blame.h"

/* Takes each hop as it is scouted, and again once it has been linked. */
void fleet_index(struct hop *hop);
void fleet_guess_parent(struct hop *hop);

/* Changes the record's cache miss and its blame where the fleet explains them. */
void fleet_diagnose(struct record *record, const struct hop *hop, struct blame *storage);
/* Compares the replica with its median twin. */
struct slowness fleet_slowness(const struct hop_source *source);
