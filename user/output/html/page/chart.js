// A canvas with axes, whose marks can be hovered, clicked, and walked with the arrow keys.
import { byId, colourName, el, isStriped, moment, number, visible } from "./text.js";

const MARGIN = { left: 54, right: 12, top: 16, bottom: 22 };
const REACH_PX = 24;
const HATCH_PX = 4;
const CLOCK_STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

function roundStep(least) {
	const power = 10 ** Math.floor(Math.log10(least));
	return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function multiples(step, low, high) {
	const first = Math.ceil(low / step);
	return Array.from(
		{ length: Math.floor(high / step) - first + 1 },
		(_, at) => (first + at) * step,
	);
}

const short = (value) => String(Number(value.toPrecision(6)));
export const msTick = (ms) =>
	Math.abs(ms) >= 1000 ? `${short(ms / 1000)} s` : ms ? `${short(ms)} ms` : "0";
export const countTick = (count) =>
	!Number.isInteger(count) ? "" : count < 10000 ? number(count) : `${short(count / 1000)}k`;

// A scale's share() places a value from 0 to 1, and ticks(most) gives [value, text] pairs.
export function linearScale(least, most, name) {
	const low = Math.min(least, 0) * 1.05;
	const high = Math.max(most, 0) * 1.05 || (low ? 0 : 1);
	return {
		share: (value) => (value - low) / (high - low),
		valueAt: (share) => low + share * (high - low),
		ticks: (count) =>
			multiples(roundStep((high - low) / count), low, high).map((at) => [at, name(at)]),
	};
}

// Logarithmic if a long tail would squeeze the typical values into a corner.
export function fittingScale(values, name) {
	const sorted = Float64Array.from(values).sort();
	const [least, most] = [sorted[0], sorted.at(-1)];
	if (least <= 0 || most < 20 * sorted[sorted.length >> 2]) return linearScale(least, most, name);

	const [low, high] = [Math.log10(least / 1.2), Math.log10(most * 1.2)];
	const ticks = (count) => {
		const factors = 3 * (high - low) < count ? [1, 2, 5] : [1];
		return multiples(Math.ceil((high - low) / (count + 1)), Math.floor(low), high)
			.flatMap((power) => factors.map((factor) => factor * 10 ** power))
			.filter((at) => at >= 10 ** low && at <= 10 ** high)
			.map((at) => [at, name(at)]);
	};
	return {
		isLog: true,
		share: (value) => (Math.log10(value) - low) / (high - low),
		valueAt: (share) => 10 ** (low + share * (high - low)),
		ticks,
	};
}

export function clockScale(first, last) {
	const margin = (last - first) * 0.01 || 500;
	const [low, high] = [first - margin, last + margin];
	const ticks = (count) => {
		const leastS = Math.max((high - low) / count, 1) / 1000;
		const stepS =
			leastS <= 0.5
				? roundStep(leastS)
				: (CLOCK_STEPS_S.find((each) => each >= leastS) ?? 86400 * Math.ceil(leastS / 86400));
		const [from, to] =
			stepS < 1 ? [11, 23] : stepS < 60 ? [11, 19] : stepS < 21600 ? [11, 16] : [5, 16];
		return multiples(Math.round(stepS * 1000), low, high).map((at) => [
			at,
			moment(at).slice(from, to),
		]);
	};
	return {
		share: (value) => (value - low) / (high - low),
		valueAt: (share) => low + share * (high - low),
		ticks,
	};
}

// The canvas and axes that a plot draws on. Each mark is { x, y, bottom?, entry, tell() }, where
// tell() gives the lines of its tooltip. The arrow keys follow the order of the marks.
export class Frame {
	marks = [];
	#colours = new Map();

	constructor(canvas, { top, bottom } = MARGIN) {
		const { width, height } = canvas.getBoundingClientRect();
		canvas.width = width * devicePixelRatio;
		canvas.height = height * devicePixelRatio;
		this.pen = canvas.getContext("2d");
		this.pen.scale(devicePixelRatio, devicePixelRatio);
		this.pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
		this.left = MARGIN.left;
		this.top = top;
		this.width = Math.max(width - MARGIN.left - MARGIN.right, 40);
		this.height = height - top - bottom;
	}

	// name is a record field, or another colour that page.css defines.
	colour(name) {
		if (!this.#colours.has(name))
			this.#colours.set(name, getComputedStyle(document.body).getPropertyValue(colourName(name)));
		return this.#colours.get(name);
	}

	box(colour, x, y, width, height) {
		this.pen.fillStyle = this.colour(colour);
		this.pen.fillRect(x, y, width, height);
		if (isStriped(colour) && height) this.hatch("stripe", x, y, width, height);
	}

	// The lines of neighbouring boxes join up.
	hatch(colour, x, y, width, height) {
		const [top, bottom] = [Math.min(y, y + height), Math.max(y, y + height)];
		const [box, lines] = [new Path2D(), new Path2D()];
		box.rect(x, y, width, height);
		for (const sum of multiples(HATCH_PX, x + top, x + width + bottom)) {
			lines.moveTo(sum - bottom, bottom);
			lines.lineTo(sum - top, top);
		}
		this.pen.save();
		this.pen.clip(box);
		Object.assign(this.pen, { strokeStyle: this.colour(colour), lineWidth: 1 });
		this.pen.stroke(lines);
		this.pen.restore();
	}

	dot(colour, x, y, radius) {
		this.pen.fillStyle = this.colour(colour);
		this.pen.beginPath();
		this.pen.arc(x, y, radius, 0, 2 * Math.PI);
		this.pen.fill();
		if (isStriped(colour)) this.dot("stripe", x, y, radius / 2);
	}

	cross(x, y) {
		this.pen.strokeStyle = this.colour("bad");
		this.pen.lineWidth = 1.75;
		this.pen.stroke(new Path2D(`M${x - 3.5} ${y - 3.5}l7 7m0 -7l-7 7`));
	}

	write(text, x, y, align) {
		this.pen.fillStyle = this.colour("quiet");
		this.pen.textAlign = align;
		this.pen.fillText(text, x, y);
	}

	// Draws the axes, and sets up x() and y(), which turn values into pixels.
	axes(xScale, yScale, tickPx = 64) {
		const [right, bottom] = [this.left + this.width, this.top + this.height];
		this.x = (value) => this.left + this.width * xScale.share(value);
		this.y = (value) => bottom - this.height * yScale.share(value);
		for (const [value, text] of yScale.ticks(this.height / 32).filter(([, text]) => text)) {
			this.box("line", this.left, Math.round(this.y(value)), this.width, 1);
			this.write(text, this.left - 8, this.y(value) + 4, "right");
		}
		this.box("line", this.left, bottom, this.width, 1);
		for (const [value, text] of xScale.ticks(Math.max(this.width / tickPx, 2))) {
			const x = Math.round(this.x(value));
			this.box("line", x, bottom, 1, 5);
			this.write(
				text,
				Math.min(x, right + MARGIN.right - this.pen.measureText(text).width / 2),
				bottom + 17,
				"center",
			);
		}
	}
}

// Shows lines beside a point of the window, or hides the tooltip if there are none.
export function showTip(lines, x, y) {
	const tip = byId("tip");
	tip.hidden = !lines;
	if (!lines) return;
	tip.textContent = lines.map(visible).join("\n");
	tip.style.left = `${Math.max(Math.min(x + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
	tip.style.top = `${Math.min(y + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

// Where a key leads from one of `count` places in a row, or null if it is no such key.
export function placeAfterKey(event, at, count) {
	const leap = Math.ceil(count / 10);
	const goals = {
		ArrowLeft: at - 1,
		ArrowRight: at + 1,
		PageUp: at - leap,
		PageDown: at + leap,
		Home: 0,
		End: Infinity,
	};
	if (!(event.key in goals)) return null;
	event.preventDefault();
	return Math.max(Math.min(goals[event.key], count - 1), 0);
}

export class Chart {
	#ring = el("span.ring");
	#frame;
	#place;
	#selected;
	#at = -1;

	// plot(frame) draws, and returns a function that gives an entry's [x, y], or null.
	constructor(name, plot, select) {
		this.plot = plot;
		this.canvas = el("canvas");
		this.element = el("div.plot", this.canvas, this.#ring);
		Object.assign(this.canvas, {
			tabIndex: 0,
			role: "application",
			ariaLabel: `${name}. The arrow keys select a request.`,
			onpointermove: (event) => this.#hover(event),
			onpointerleave: () => this.#hover(null),
			onclick: (event) => this.#pick(this.#nearest(event), select, true),
			onkeydown: (event) => this.#walk(event, select),
		});
	}

	draw() {
		this.#frame = new Frame(this.canvas);
		this.#place = this.plot(this.#frame);
		this.show(this.#selected);
	}

	show(entry) {
		const point = entry && entry.value !== null && this.#place?.(entry);
		this.#selected = entry;
		this.#ring.hidden = !point;
		if (point) Object.assign(this.#ring.style, { left: `${point[0]}px`, top: `${point[1]}px` });
	}

	// The index of the mark nearest the pointer, or -1. A bar can be hit anywhere along its height,
	// but a dot on top of the bar wins.
	#nearest({ offsetX, offsetY }) {
		let [best, least] = [-1, REACH_PX];
		this.#frame.marks.forEach(({ x, y, bottom }, index) => {
			const toTop = Math.hypot(offsetX - x, offsetY - y);
			const isBeside = bottom !== undefined && (offsetY - y) * (offsetY - bottom) <= 0;
			const distance = isBeside ? Math.min(toTop, Math.abs(offsetX - x) + 4) : toTop;
			if (distance < least) [best, least] = [index, distance];
		});
		return best;
	}

	#hover(event) {
		const mark = event && this.#frame.marks[this.#nearest(event)];
		this.canvas.style.cursor = mark ? "pointer" : "";
		showTip(mark?.tell(), event?.clientX, event?.clientY);
	}

	#pick(index, select, isByPointer) {
		if (!this.#frame.marks[index]) return;
		this.#at = index;
		select(this.#frame.marks[index].entry, isByPointer);
	}

	#walk(event, select) {
		const { marks } = this.#frame;
		const at =
			marks[this.#at]?.entry === this.#selected
				? this.#at
				: marks.findIndex(({ entry }) => entry === this.#selected);
		this.#pick(placeAfterKey(event, at, marks.length), select, false);
	}
}
