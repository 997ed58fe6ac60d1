// Reads the data, and keeps every section of the page on the same view and the same request.
import { showOverview, showTiles } from "./overview.js";
import { outline, showPlots } from "./plots.js";
import { readViews, weightOf } from "./records.js";
import { markInLists, showLists, showSummary } from "./tables.js";
import { byId, choices, el, fill, number } from "./text.js";
import { showRequest } from "./waterfall.js";

const data = JSON.parse(byId("data").textContent);
let charts = [];
let drawnWidth = 0;

function drawCharts() {
	drawnWidth = byId("requests").clientWidth;
	for (const chart of charts) chart.draw();
}

function showView(view, first = view.timed[0] ?? view.all[0]) {
	const show = (entry) => {
		showRequest(view, entry, data);
		markInLists(entry);
		for (const chart of charts) chart.show(entry);
	};
	const select = (entry, bringsIntoView) => {
		show(entry);
		fill(byId("spoken"), outline(view, entry).join(", "));
		// In a narrow window the request panel is not beside the charts, so scroll to it.
		if (bringsIntoView && getComputedStyle(byId("request")).position !== "sticky")
			byId("request").scrollIntoView({ block: "nearest" });
	};
	showTiles(view, data);
	showSummary(view);
	showLists(view, select);
	charts = showPlots(view, select);
	show(first);
	drawCharts();
}

function showViews(views) {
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

function actionFor(views, id) {
	const hasId = (entry) => entry.id === id;
	const view = views.find(({ all }) => all.some(hasId));
	if (!view) return null;
	return () => {
		byId("views").querySelectorAll("button")[views.indexOf(view)]?.click();
		showView(view, view.all.find(hasId));
		byId("request").focus();
	};
}

try {
	const views = await readViews(data);
	showOverview(data, (id) => actionFor(views, id));
	showViews(views);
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
