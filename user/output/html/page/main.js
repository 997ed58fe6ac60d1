// Reads the data, and keeps every section of the page on the same view and the same request.
import { showLoad } from "./load.js";
import { showOverview, showTiles } from "./overview.js";
import { clockOf, outline, showPlots } from "./plots.js";
import { readViews, unpack, weightOf } from "./records.js";
import { markInLists, showLists, showSummary } from "./tables.js";
import { byId, choices, el, fill, number } from "./text.js";
import { showRequest } from "./waterfall.js";

const data = JSON.parse(byId("data").textContent);
let views, places, load, shownView;
let charts = [];
let drawnWidth = 0;

function drawCharts() {
	drawnWidth = byId("requests").clientWidth;
	for (const chart of charts) chart.draw();
}

function showEntry(entry, from) {
	showRequest(shownView, entry, data, actionFor, from);
	markInLists(entry);
	for (const chart of charts) chart.show(entry);
}

function selectEntry(entry, bringsIntoView, from) {
	showEntry(entry, from);
	fill(byId("spoken"), outline(shownView, entry).join(", "));
	// In a narrow window the request panel is not beside the charts, so scroll to it.
	if (bringsIntoView && getComputedStyle(byId("request")).position !== "sticky")
		byId("request").scrollIntoView({ block: "start" });
}

function showView(view) {
	const clock = clockOf(view, load.servers.length > 0);
	shownView = view;
	showTiles(view, data);
	showSummary(view);
	showLists(view, selectEntry);
	charts = [
		...showPlots(view, clock, selectEntry),
		...showLoad(view, clock, load, data, selectEntry),
	];
	showEntry(view.timed[0] ?? view.all[0]);
	drawCharts();
}

function showViews() {
	const name = (view) =>
		`${view.name} · ${number((view.figures?.count ?? 0) + weightOf(view.untimed))}`;
	if (views.length > 1)
		fill(
			byId("views"),
			choices(views.map(name), (index) => showView(views[index])),
		);
	if (views.length) return showView(views[0]);
	showTiles({}, data);
	return fill(
		byId("summary"),
		el(
			"p",
			data.is_quiet
				? "--quiet left the requests out."
				: "No requests were seen, or none passed the filters.",
		),
	);
}

function actionFor(id, from) {
	if (!places.has(id)) return null;
	return () => {
		const { entry, view } = places.get(id);
		if (view !== shownView) byId("views").querySelectorAll("button")[views.indexOf(view)].click();
		selectEntry(entry, false, from);
		byId("request").focus();
		byId("request").scrollTop = 0;
	};
}

try {
	[views, places] = await readViews(data);
	load = await unpack(data.load);
	showOverview(data, actionFor);
	showViews();
	new ResizeObserver(() => byId("requests").clientWidth !== drawnWidth && drawCharts()).observe(
		byId("requests"),
	);
	matchMedia("(prefers-color-scheme: dark)").onchange = drawCharts;
	document.body.dataset.state = "ready";
} catch (error) {
	byId("warnings").append(
		el("li", `This browser cannot draw the report (${error}); try a newer one.`),
	);
	document.body.dataset.state = "failed";
	throw error;
}
