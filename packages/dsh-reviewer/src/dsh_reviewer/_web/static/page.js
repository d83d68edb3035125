import { drawHistogram } from "./histogram.js";
import { drawReviews } from "./reviews.js";
import { onThreshold, refreshSettings, shownThreshold } from "./settings.js";
import { onLanguage, poll, request } from "./shared.js";

let entries = [];

function drawScores() {
  const scores = entries.map((entry) => entry.score).filter((score) => score !== null);
  if (shownThreshold()) drawHistogram(scores, shownThreshold());
}

function draw() {
  drawReviews(entries);
  drawScores();
}

onLanguage(draw);
onThreshold(drawScores);
poll(async () => {
  const [recent] = await Promise.all([request("GET", "api/recent?limit=200"), refreshSettings()]);
  // Redrawing would close a tooltip that someone is reading, so it waits for news.
  if (JSON.stringify(recent.entries) === JSON.stringify(entries)) return;
  entries = recent.entries;
  draw();
});
