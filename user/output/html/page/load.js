// The engines' load, on the time axis of the chart above it. load.h says how the tracks are made.
import { countTick, Frame, placeAfterKey, showTip } from "./chart.js";
import { byId, duration, el, fill, link, marked, number, swatch, timeOfDay } from "./text.js";

const FIRST_STACKS = 5;
const LEAST_TOP = 4; // so that a single request does not fill a lane
const SLICE_PX = 4; // what the pointer or the keyboard reads at a time
const LANE_MARGIN = { top: 6, bottom: 4 };
const CLOCK_MARGIN = { top: 6, bottom: 22 };

const permille = (value) =>
	`${value > 0 && value < 100 ? number(value / 10, 1) : Math.floor(value / 10)}%`;

// The highest of a figure's bins between two times, or null if none has a value.
function peakOf({ server: { from_ms, bin_ms }, bins }, from, until) {
	const end = Math.min((until - from_ms) / bin_ms, bins.length);
	let peak = null;
	for (let at = Math.max(Math.floor((from - from_ms) / bin_ms), 0); at < end; at++)
		if (bins[at] !== null) peak = Math.max(peak, bins[at]);
	return peak;
}

function peakOfAll(series, from, until) {
	const peaks = series.map((each) => peakOf(each, from, until)).filter((peak) => peak !== null);
	return peaks.length ? Math.max(...peaks) : null;
}

// A lane is one small chart. Its series are drawn in order, each over the one before.
function lanesOf(server, own, rank) {
	const series = (bins, name, colour, spell = number) => ({ server, bins, name, colour, spell });
	const running = marked("running", server.reports_no_steps);
	return [
		{
			kind: "waiting",
			series: [
				series(own?.waiting, "with no token yet", "no_token"),
				series(rank?.waiting, "waiting", "engine_wait_ms"),
			],
		},
		{ kind: "running", series: [series(rank?.running, running, "prefill_ms")] },
		{ kind: "kv", series: [series(rank?.kv_permille, "KV cache used", "kv_cache", permille)] },
	];
}

// A stack is the lanes of one rank, or of a whole server. A figure that is not known has no series.
function stacksOf(server, serverName, period) {
	const [own, ...ranks] = server.tracks;
	const stackOf = (name, ownTrack, rank) => ({
		server,
		rank: ranks.length > 1 ? (rank?.rank ?? null) : null,
		title: [serverName, name].filter((text) => text).join(", "),
		silences: [own, rank ?? own].map((track) => ({ server, bins: track.silence_ms })),
		lanes: lanesOf(server, ownTrack, rank)
			.map(({ kind, series }) => ({
				kind,
				series: series.filter((each) => each.bins && peakOf(each, ...period) !== null),
			}))
			.filter(({ series }) => series.length),
	});
	const stacks =
		ranks.length > 1
			? [
					stackOf("all ranks", own),
					...ranks.map((rank) => stackOf(`rank ${rank.rank}`, null, rank)),
				]
			: [stackOf("", own, ranks[0])];
	return stacks.filter(({ lanes }) => lanes.length);
}

// Lanes of one kind have the same scale, so that servers and ranks can be compared.
function laneScale(kind, stacks, period) {
	const series = stacks.flatMap(
		({ lanes }) => lanes.find((lane) => lane.kind === kind)?.series ?? [],
	);
	const top = kind === "kv" ? 1000 : Math.max(peakOfAll(series, ...period), LEAST_TOP);
	return {
		share: (value) => Math.min(value / top, 1),
		ticks: () => [
			[0, "0"],
			[top, kind === "kv" ? "100%" : countTick(top)],
		],
	};
}

class LoadChart {
	#frame;
	#selected;
	#at = -1;

	// pick(from, until, isByPointer) is given the slice of time that was clicked.
	constructor(stack, clock, scales, pick) {
		Object.assign(this, { stack, clock, scales });
		this.plots = stack.lanes.map(() =>
			el("div.plot", el("span.span.waited"), el("canvas"), el("span.span.cursor")),
		);
		this.plots.at(-1).classList.add("timed");
		this.element = el(
			"div.lanes",
			stack.title && el("h3", stack.title),
			stack.lanes.map((lane, index) => [this.#legend(lane, index), this.plots[index]]),
		);
		const pickSlice = (isByPointer) => this.#at >= 0 && pick(...this.#slice(), isByPointer);
		Object.assign(this.element, {
			tabIndex: 0,
			role: "application",
			ariaLabel: `Load over time. ${stack.title} The arrow keys read it, and Enter selects the slowest request that was waiting.`,
			onpointermove: (event) => this.#hover(event),
			onpointerleave: () => this.#read(-1),
			onblur: () => this.#read(-1),
			onclick: (event) => {
				this.#hover(event);
				pickSlice(true);
			},
			onkeydown: (event) => (event.key === "Enter" ? pickSlice(false) : this.#walk(event)),
		});
	}

	#legend({ series }, index) {
		const period = [0, 1].map(this.clock.valueAt);
		const silence = peakOfAll(this.stack.silences, ...period);
		const key = (mark, name, peak, spell) =>
			el("span", mark, el("b", name), peak ? `, up to ${spell(peak)}` : `, always ${spell(0)}`);
		return el(
			"div.legend",
			series
				.toReversed()
				.map((each) => key(swatch(each.colour), each.name, peakOf(each, ...period), each.spell)),
			!index && silence && key(el("span.swatch.silence"), "no step seen", silence, duration),
		);
	}

	draw() {
		if (!this.element.isConnected) return;
		this.stack.lanes.forEach(({ kind, series }, index) => {
			const isLast = index === this.plots.length - 1;
			const frame = new Frame(
				this.plots[index].querySelector("canvas"),
				isLast ? CLOCK_MARGIN : LANE_MARGIN,
			);
			frame.axes(isLast ? this.clock : { ...this.clock, ticks: () => [] }, this.scales[kind], 96);
			for (let x = 0; x < frame.width; x++) this.#drawColumn(frame, x, series);
			this.#frame = frame;
		});
		this.#read(-1);
		this.show(this.#selected);
	}

	// A zero is a thin line, so that it differs from a figure that is not known.
	#drawColumn(frame, x, series) {
		const period = [x, x + 1].map((edge) => this.clock.valueAt(edge / frame.width));
		if (peakOfAll(this.stack.silences, ...period))
			frame.hatch("silence", frame.left + x, frame.top, 1, frame.height);
		for (const each of series) {
			const peak = peakOf(each, ...period);
			if (peak === null) continue;
			const height = peak ? Math.max(frame.y(0) - frame.y(peak), 1) : 0;
			frame.box(each.colour, frame.left + x, frame.y(0) - height, 1, height + 1);
		}
	}

	// Marks the wait of the selected request, if it was this stack's.
	show(entry) {
		this.#selected = entry;
		const isShown =
			entry && entry.start !== null && entry.value !== null && isIn(this.stack, entry);
		this.#mark(".waited", isShown && [entry.start, entry.start + entry.value]);
	}

	#mark(selector, period) {
		for (const span of this.element.querySelectorAll(selector)) {
			span.hidden = !period || !this.#frame;
			if (span.hidden) continue;
			const [left, right] = period.map(this.#frame.x);
			Object.assign(span.style, { left: `${left}px`, width: `${right - left}px` });
		}
	}

	get #slices() {
		return Math.floor(this.#frame.width / SLICE_PX);
	}

	#slice() {
		return [this.#at, this.#at + 1].map((edge) => this.clock.valueAt(edge / this.#slices));
	}

	// Moves the cursor to a slice, or hides it. Returns the lines of its tooltip.
	#read(at, x, y) {
		this.#at = at < this.#slices ? at : -1;
		const slice = this.#at >= 0 && this.#slice();
		const lines = slice ? readingOf(this.stack, slice) : null;
		this.#mark(".cursor", slice);
		showTip(lines, x, y);
		return lines;
	}

	#hover({ clientX, clientY }) {
		const x = clientX - this.element.getBoundingClientRect().x - this.#frame.left;
		this.#read(Math.floor((x / this.#frame.width) * this.#slices), clientX, clientY);
	}

	#walk(event) {
		const at = placeAfterKey(event, this.#at, this.#slices);
		if (at === null) return;
		const { x, y } = this.plots[0].getBoundingClientRect();
		const lines = this.#read(at, x + this.#frame.left + at * SLICE_PX, y);
		fill(byId("spoken"), lines.join(", "));
	}
}

function readingOf({ lanes, silences }, slice) {
	const silence = peakOfAll(silences, ...slice);
	const figures = lanes
		.flatMap(({ series }) => series.toReversed())
		.map((each) => {
			const peak = peakOf(each, ...slice);
			return `${each.name}: ${peak === null ? "not known" : each.spell(peak)}`;
		});
	return [
		timeOfDay(slice[0]),
		...(silence ? [`no step for ${duration(silence)}`] : []),
		...figures,
	];
}

// A request that got no token has no rank, so it may be any rank's.
function isIn({ server, rank }, entry) {
	return (
		entry.id.startsWith(server.id_prefix) &&
		(rank === null || (entry.get("dp_rank") ?? rank) === rank)
	);
}

function loadNote(stacks, load, period) {
	const isOfAny = (trait) => stacks.some(({ server }) => server[trait]);
	const lacks = (figure) =>
		stacks.some(({ server }) => !server.tracks.slice(1).some((track) => track[figure].length));
	const missing = [
		lacks("running") && "running requests",
		lacks("waiting") && "waiting requests",
		lacks("kv_permille") && "KV cache usage",
	].filter((text) => text);
	const list = new Intl.ListFormat("en-GB", { type: "disjunction" });
	return el(
		"p.note",
		"Peaks, over all of the engine's requests. Those with no token yet are waiting or in prefill, by ttft's own count. The line on top is the selected request's wait.",
		missing.length > 0 &&
			` ${load.servers.length > 1 ? "Not every engine reported" : "The engine did not report"} ${list.format(missing)}.`,
		isOfAny("reports_no_steps") && " ~ Counted from the tokens that came out together.",
		stacks.some(({ silences }) => peakOfAll(silences, ...period)) &&
			" Hatched: the engine had requests, but no step was seen for far longer than usual, so its own figures are old.",
		isOfAny("hides_steps") && " Only steps that stream a token can be seen.",
		load.is_partial && " There were too many servers and ranks to follow them all.",
	);
}

// Fills the card, and returns its charts, which have yet to be drawn. clock may be null.
export function showLoad(view, clock, load, { servers, document: { runs } }, select) {
	fill(byId("load"));
	if (!clock) return [];

	const period = [0, 1].map(clock.valueAt);
	const nameOf = ({ run }) =>
		runs.length > 1 && `${servers[run] ?? "A server"} on ${runs[run].host ?? "an unknown host"}`;
	const stacks = load.servers.flatMap((each) => stacksOf(each, nameOf(each), period));
	const scales = Object.fromEntries(
		["waiting", "running", "kv"].map((kind) => [kind, laneScale(kind, stacks, period)]),
	);
	const charts = stacks.map(
		(stack) =>
			new LoadChart(stack, clock, scales, (from, until, isByPointer) => {
				const waited = ({ start, value }) => start <= until && start + value >= from;
				const slowest = view.drawn.find((entry) => waited(entry) && isIn(stack, entry));
				if (slowest) select(slowest, isByPointer);
			}),
	);
	const later = charts.slice(FIRST_STACKS);
	const more = link(`Show ${number(later.length)} more`, () => {
		more.replaceWith(...later.map(({ element }) => element));
		for (const chart of later) chart.draw();
		later[0].element.focus();
	});
	fill(
		byId("load"),
		stacks.length > 0 && [
			el("h2", "The engine's queue and KV cache"),
			charts.slice(0, FIRST_STACKS).map(({ element }) => element),
			later.length > 0 && more,
			loadNote(stacks, load, period),
		],
	);
	return charts;
}
