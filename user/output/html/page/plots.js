// The three charts of a view. A view's entries are sorted slowest first, and so are those of a bin.
import { Chart, clockScale, countTick, fittingScale, linearScale, msTick } from "./chart.js";
import { largestPart, weightOf } from "./records.js";
import {
	byId,
	choices,
	counted,
	duration,
	el,
	fill,
	label,
	marked,
	number,
	swatch,
	timeOfDay,
} from "./text.js";

// With at most this many requests, each request that has no bar gets a dot.
const MOST_DOTS = 500;
const PICKS = [
	{ name: "slowest", rank: 1 },
	{ name: "p95", rank: 0.95 },
	{ name: "median", rank: 0.5 },
];

export function outline(view, entry) {
	const lines = [timeOfDay(entry.start)];
	if (entry.prompt !== null) lines[0] += `, ${counted(entry.prompt, "prompt token")}`;
	if (!entry.isTimed)
		return [...lines, entry.value === null ? "not timed" : `no token in ${duration(entry.value)}`];
	for (const field of new Set([view.measure, ...view.parts]))
		if (entry.get(field))
			lines.push(`${marked(label(field), entry.isEstimate(field))} ${duration(entry.get(field))}`);
	return lines;
}

function binned(entries, binOf) {
	const bins = new Map();
	for (const entry of entries) {
		const bin = binOf(entry);
		if (bins.has(bin)) bins.get(bin).push(entry);
		else bins.set(bin, [entry]);
	}
	return bins;
}

// By nearest rank, as in the summary.
function atRank(entries, rank) {
	let above = (1 - rank) * weightOf(entries) + 1e-6;
	for (const entry of entries) {
		above -= entry.weight;
		if (above < 0) return entry;
	}
	return entries.at(-1);
}

// The bottom and top of an entry's stacked bar. A part of a gap can be negative.
function reach(view, entry) {
	const values = entry.isTimed ? view.parts.map((part) => entry.get(part) ?? 0) : [entry.value];
	return [Math.min, Math.max].map((clamp) =>
		values.reduce((sum, value) => sum + clamp(value, 0), 0),
	);
}

function drawStack(frame, x, width, lengths) {
	const ends = [0, 0];
	for (const [colour, length] of lengths) {
		const from = frame.y(ends[+(length > 0)]);
		ends[+(length > 0)] += length;
		frame.box(colour, x - width / 2, from, width, frame.y(ends[+(length > 0)]) - from);
	}
}

// Where points crowd within a few pixels, draws only the slowest.
function drawPoints(frame, view, entries, place, drawDot) {
	const cellPx = entries.length > MOST_DOTS ? 3 : 0.01;
	const taken = new Set();
	for (const entry of entries) {
		const [x, y] = place(entry);
		const cell = (Math.round(x / cellPx) * 1e6 + Math.round(y / cellPx)) * 2 + entry.isTimed;
		if (taken.has(cell)) continue;
		taken.add(cell);
		if (entry.isTimed) drawDot(entry, x, y);
		else frame.cross(x, y);
		frame.marks.push({ x, y, entry, tell: () => outline(view, entry) });
	}
}

// The time axis of a view. It runs to the last arrival, or on to the end of the last wait.
export function clockOf(view, coversWaits) {
	let [first, last] = [Infinity, -Infinity];
	for (const { start, value } of view.drawn) {
		if (start === null) continue;
		first = Math.min(first, start);
		last = Math.max(last, coversWaits ? start + value : start);
	}
	return first <= last ? clockScale(first, last) : null;
}

function plotOverTime(frame, view, entries, pick, clock) {
	const count = Math.floor(frame.width / (entries.length > MOST_DOTS ? 5 : 10));
	const binOf = (entry) => Math.floor(clock.share(entry.start) * count);
	const bins = [
		...binned(
			entries.filter((entry) => entry.isTimed),
			binOf,
		).values(),
	];
	const picked = bins.map((bin) => atRank(bin, pick.rank));
	const pickedSet = new Set(picked);
	const points = entries.filter(
		(entry) => !entry.isTimed || (entries.length <= MOST_DOTS && !pickedSet.has(entry)),
	);
	// Timeouts would flatten the bars, so a wait far above the bars is drawn at the top edge.
	const ends = [...picked, ...points.filter((entry) => entry.isTimed)].flatMap((entry) =>
		reach(view, entry),
	);
	const longest = points[0]?.value ?? 0;
	const highest = Math.max(
		...ends,
		ends.length ? Math.min(longest, 1.5 * Math.max(...ends)) : longest,
	);
	const width = frame.width / count;
	const place = (entry) => [
		frame.left + (binOf(entry) + 0.5) * width,
		frame.y(Math.min(entry.value, highest * 1.05)),
	];

	frame.axes(clock, linearScale(Math.min(...ends, 0), highest, msTick), 96);
	picked.forEach((entry, index) => {
		const [x, y] = place(entry);
		const among =
			bins[index].length > 1 ? [`the ${pick.name} of ${number(weightOf(bins[index]))}`] : [];
		drawStack(
			frame,
			x,
			width - (width > 6 ? 2 : 1),
			view.parts.map((part) => [part, entry.get(part) ?? 0]),
		);
		frame.marks.push({
			x,
			y,
			bottom: frame.y(0),
			entry,
			tell: () => [...outline(view, entry), ...among],
		});
	});
	drawPoints(frame, view, points, place, (_, x, y) => {
		frame.dot("card", x, y, 3);
		frame.dot("ink", x, y, 1.75);
	});
	frame.marks.sort((a, b) => a.entry.start - b.entry.start);
	return (entry) => entry.start !== null && place(entry);
}

function plotByLength(frame, view, entries, scales) {
	const radius = entries.length > MOST_DOTS ? 1.75 : 3.5;
	const place = (entry) => [frame.x(entry.prompt), frame.y(entry.value)];
	frame.axes(...scales);
	frame.pen.globalAlpha = 0.8;
	drawPoints(frame, view, entries, place, (entry, x, y) =>
		frame.dot(largestPart(view, entry), x, y, radius),
	);
	frame.marks.sort((a, b) => a.x - b.x || b.y - a.y);
	return (entry) => entry.prompt !== null && place(entry);
}

function drawPercentiles(frame, figures) {
	let free = 0;
	for (const name of ["p50", "p95", "p99"]) {
		const x = Math.round(frame.x(figures[name]));
		if (x < free) continue;
		for (let y = frame.top; y < frame.top + frame.height; y += 6) frame.box("quiet", x, y, 1, 3);
		frame.write(name, x, frame.top - 5, "center");
		free = x + 24;
	}
}

function plotDistribution(frame, view, scale) {
	const count = Math.round(
		Math.min(Math.max(3 * Math.sqrt(view.drawn.length), 12), frame.width / 6),
	);
	const bins = binned(view.drawn, (entry) =>
		Math.min(Math.floor(scale.share(entry.value) * count), count - 1),
	);
	const width = frame.width / count;

	frame.axes(scale, linearScale(0, Math.max(...[...bins.values()].map(weightOf)), countTick));
	for (const [index, bin] of [...bins].reverse()) {
		const byPart = binned(bin, (entry) => (entry.isTimed ? largestPart(view, entry) : "bad"));
		const colours = [...new Set([...view.parts, "unattributed_ms", "bad"])];
		const x = frame.left + (index + 0.5) * width;
		const total = weightOf(bin);
		const [from, to] = [index, index + 1].map((edge) => duration(scale.valueAt(edge / count)));
		// A lone request in the tail must not vanish.
		const stretch = Math.max(2 / (frame.y(0) - frame.y(total)), 1);
		drawStack(
			frame,
			x,
			width - 1,
			colours.map((colour) => [colour, stretch * weightOf(byPart.get(colour) ?? [])]),
		);
		frame.marks.push({
			x,
			y: frame.y(total),
			bottom: frame.y(0),
			entry: bin[0],
			tell: () => [`${from} to ${to}`, counted(total, "request")],
		});
	}
	if (view.figures) drawPercentiles(frame, view.figures[view.measure]);
	return (entry) => [frame.x(entry.value), frame.y(0)];
}

function legend(view) {
	const key = (part) => el("span", swatch(part), marked(label(part), view.figures[part].estimates));
	const hasWaiters = view.drawn.length > view.timed.length;
	return el(
		"div.legend",
		view.parts.map(key),
		hasWaiters && el("span", el("b.bad", "✕ "), "no token: how long it waited, capped at the top"),
	);
}

// Fills the three cards, and returns their charts, which have yet to be drawn.
export function showPlots(view, clock, select) {
	const measure = view.isPairs ? "The gap" : "TTFT";
	const charts = [];
	const card = (id, title, entries, plot, ...notes) => {
		const chart = entries.length > 0 && new Chart(title, plot, select);
		if (chart) charts.push(chart);
		fill(
			byId(id),
			view.drawn.length > 0 && [
				el("div.heading", el("h2", title)),
				chart
					? [chart.element, notes]
					: el("p.note", "ttft has no data for this chart from these requests."),
			],
		);
		return chart;
	};
	const note = (text, ...scales) =>
		el(
			"p.note",
			text,
			view.parts.length > 1 && ", coloured by largest part",
			text === "Requests" && view.drawn.length > view.timed.length && "; red got no token",
			scales.some((scale) => scale.isLog) && "; log scale",
			".",
		);

	let pick = PICKS[0];
	const dated = view.drawn.filter((entry) => entry.start !== null);
	const dots = dated.length <= MOST_DOTS ? ", and dots are the other requests" : "";
	const overTime = card(
		"over-time",
		`${measure} over time`,
		dated,
		(frame) => plotOverTime(frame, view, dated, pick, clock),
		legend(view),
		el("p.note", `By arrival, in UTC. A bar is one request from its slice of time${dots}.`),
	);
	const choose = (index) => {
		pick = PICKS[index];
		overTime.draw();
	};
	if (overTime && view.timed.length > 1)
		byId("over-time").firstChild.append(
			choices(
				PICKS.map(({ name }) => name),
				choose,
			),
		);

	const sized = view.drawn.filter((entry) => entry.prompt !== null);
	const valueScale = (entries) =>
		fittingScale(
			entries.map((entry) => entry.value),
			msTick,
		);
	const scales = [
		fittingScale(
			sized.map((entry) => entry.prompt),
			countTick,
		),
		valueScale(sized),
	];
	card(
		"by-length",
		`${measure} by prompt length`,
		sized,
		(frame) => plotByLength(frame, view, sized, scales),
		note("Prompt tokens", ...scales),
	);

	const scale = valueScale(view.drawn);
	card(
		"distribution",
		"Distribution",
		view.drawn,
		(frame) => plotDistribution(frame, view, scale),
		note("Requests", scale),
	);
	return charts;
}
