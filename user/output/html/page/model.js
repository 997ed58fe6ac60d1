// The card on the engine's model: its limits, the cost of a step, and what it predicts for p99 TTFT.
import { fittingScale, msTick } from "./chart.js";
import { duration, el, number, pairs, percent, swatch, visible } from "./text.js";

const CURVE_BOX = { width: 420, height: 170, left: 54, right: 24, top: 10, bottom: 22 };

function svg(name, attributes, ...children) {
	const element = document.createElementNS("http://www.w3.org/2000/svg", name);
	for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
	element.append(...children.flat(Infinity));
	return element;
}

// Each line is { name, colour, points }, and each point [value, p99 in ms]. Values are evenly spaced.
function curvePlot(title, lines, spell) {
	const { width, height, left, right, top, bottom } = CURVE_BOX;
	const points = lines.flatMap((line) => line.points);
	const values = [...new Set(points.map(([value]) => value))].sort((a, b) => a - b);
	const scale = fittingScale(
		points.map(([, ms]) => ms),
		msTick,
	);
	const x = (value) =>
		left + ((width - left - right) * values.indexOf(value)) / Math.max(values.length - 1, 1);
	const y = (ms) => height - bottom - (height - top - bottom) * scale.share(ms);
	const grid = scale
		.ticks(4)
		.map(([ms, text]) => [
			svg("path", { class: "rule", d: `M${left} ${y(ms)}H${width - right}` }),
			svg("text", { x: left - 8, y: y(ms) + 4, "text-anchor": "end" }, text),
		]);
	const labels = values.map((value) =>
		svg("text", { x: x(value), y: height - 4, "text-anchor": "middle" }, spell(value)),
	);
	const draw = ({ name, colour, points }) =>
		svg(
			"g",
			{ color: `var(--${colour})` },
			svg("polyline", { points: points.map(([value, ms]) => `${x(value)},${y(ms)}`).join(" ") }),
			points.map(([value, ms]) =>
				svg(
					"circle",
					{ cx: x(value), cy: y(ms), r: 3.5 },
					svg("title", {}, `${name}, ${spell(value)}: ${duration(ms)}`),
				),
			),
		);
	const attributes = {
		viewBox: `0 0 ${width} ${height}`,
		role: "img",
		"aria-label": visible(title),
	};
	return el(
		"figure.curve",
		el("figcaption", title),
		svg("svg", attributes, grid, labels, lines.map(draw)),
		el(
			"div.legend",
			lines.map(({ name, colour }) => el("span", swatch(colour), name)),
		),
	);
}

function curvesOf({ setting, by_setting, by_load, by_load_changed }) {
	const line = (name, colour, points) => (points?.length > 1 ? [{ name, colour, points }] : []);
	const bySetting = line("predicted", "focus", by_setting);
	const byLoad = [
		...line("as it is", "queue", by_load),
		...line("with the change", "focus", by_load_changed),
	];
	return el(
		"div.curves",
		bySetting.length > 0 &&
			curvePlot(`p99 TTFT by ${setting}`, bySetting, (value) => number(value)),
		byLoad.length > 0 && curvePlot("p99 TTFT by load", byLoad, (load) => `${load}×`),
	);
}

export function modelCard({ curves, document: { runs, cost_model: cost } }) {
	if (!cost) return null;
	const limits = Object.entries(runs.find((run) => run.engine).settings).map(
		([name, { value, source }]) => [name, `${source === "observed" ? "~" : ""}${value}`],
	);
	const rate = cost.prompt_tokens_per_s;
	const card = el(
		"section.card",
		el("h2", "The engine, as ttft models it"),
		pairs([
			...limits,
			["least cost of a step", `~${duration(cost.floor_ms)}`],
			["prompt tokens a second", rate === null ? "unknown" : `~${number(rate)}`],
			["error of that fit", `${percent(cost.error)}, over ${number(cost.steps)} steps`],
		]),
		curves && [
			curvesOf(curves),
			el("p.note", "The curves are predictions. 'ttft whatif' says how far to trust each point."),
		],
	);
	return Object.assign(card, { id: "model" });
}
