// What held the selected request up: the engine's steps and its blockers, on its waterfall's axis.
import { bar, counted, duration, el, link, marked, milliseconds, number } from "./text.js";

// A bar from one time to another, cut to an axis that runs from `low` to `high`.
function barOnAxis(colour, fromMs, untilMs, [low, high]) {
	const [from, until] = [fromMs, untilMs].map((ms) =>
		Math.min(Math.max((ms - low) / (high - low), 0), 1),
	);
	return bar(colour, from, until - from);
}

// A row with a track, and under the track a line of words.
function holdUpRows(name, bars, ms, words) {
	const deed = Object.assign(el("td", words), { colSpan: 2 });
	return el(
		"tbody",
		el(
			words ? "tr.has-deed" : "tr",
			el("th", name),
			el("td.wide", el("span.track", bars)),
			el("td", milliseconds(ms)),
		),
		words && el("tr.deed", el("td"), deed),
	);
}

function stepRows(steps, noun, colour, axis) {
	if (!steps.count) return null;
	const bars = steps.pieces.map(([from, until, count]) => {
		const drawn = barOnAxis(colour, from, until, axis);
		drawn.classList.add("step");
		drawn.classList.toggle("many", count > 1);
		return Object.assign(drawn, { title: `${counted(count, "step")}, ${duration(until - from)}` });
	});
	const peaks = [
		steps.running !== null && `${number(steps.running)} running`,
		steps.waiting !== null && `${number(steps.waiting)} waiting`,
		steps.deferred > 0 && `${number(steps.deferred)} passed over`,
		steps.kv_ppm !== null && `KV ${Math.floor(steps.kv_ppm / 1e4)}%`,
		steps.count > 1 && `longest ${duration(steps.longest_ms)}`,
	];
	const length = steps.pieces.at(-1)[1] - steps.pieces[0][0];
	const words = peaks.filter((text) => text).map((text) => text.replaceAll(" ", "\u00a0"));
	return holdUpRows(counted(steps.count, noun), bars, length, words.join(", "));
}

function blockerRows(blocker, entry, axis, actionFor) {
	const { id, is_request, is_estimate } = blocker;
	const follow = id && actionFor(id, entry);
	const who = follow ? link(el("code", id), follow) : id ? el("code", id) : "a request";
	const drawn = barOnAxis("quiet", blocker.from_ms, blocker.until_ms, axis);
	drawn.classList.toggle("estimate", is_estimate);
	const rows = holdUpRows(
		is_request ? who : blocker.role.replaceAll("_", " "),
		drawn,
		blocker.held_ms,
		marked(blocker.label, is_estimate),
	);
	rows.classList.add("blocker");
	return rows;
}

function titledRows(title, bodies) {
	return bodies.some((body) => body) && [el("h3", title), el("table.hold-ups", bodies)];
}

export function holdUps(entry, actionFor) {
	if (!entry.explanation) return null;
	const { waited, own, blockers, more_blockers, fellow_decoders } = entry.explanation;
	const axis = [0, entry.value];
	return [
		titledRows("The engine's steps, and their peak load", [
			stepRows(waited, "step", "unattributed_ms", axis),
			stepRows(own, "own step", "prefill_ms", axis),
		]),
		titledRows(
			"What held it up",
			blockers.map((blocker) => blockerRows(blocker, entry, axis, actionFor)),
		),
		el(
			"p.note",
			blockers.length > 1 && "These overlap, so their times do not add up. ",
			more_blockers > 0 && [
				el("code", "explain --format json"),
				` lists ${number(more_blockers)} more. `,
			],
			fellow_decoders > 0 &&
				`${counted(fellow_decoders, "other request")} only decoded in this request's steps.`,
		),
	];
}

export function evidenceOf({ explanation }) {
	return explanation?.cause && el("p.evidence", explanation.cause.evidence);
}

export function unexplainedNote(entry, slowest) {
	return (
		!entry.explanation &&
		entry.get("side") === "server" &&
		entry.value > 0 &&
		el(
			"p.note",
			`This page has steps and blockers only for each cause's worst request, and up to ${number(slowest)} of the slowest of each kind. ttft explain gives those of any request.`,
		)
	);
}
