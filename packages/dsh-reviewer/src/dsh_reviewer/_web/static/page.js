import { drawFigures } from "./figures.js";
import { startFinder } from "./finder.js";
import { drawHistogram } from "./histogram.js";
import { onThreshold, refreshSettings, shownThreshold } from "./settings.js";
import { byId, poll } from "./shared.js";
import { drawTurn } from "./turns.js";

let scores;

function drawScores() {
  if (scores && shownThreshold()) drawHistogram(scores, shownThreshold());
}

onThreshold(drawScores);
poll(refreshSettings);
startFinder({
  path: "api/turns",
  list: byId("turns"),
  drawItem: drawTurn,
  whenEmpty: "noReviews",
  drawFigures(reply) {
    scores = reply.scores;
    drawFigures(reply.total);
    drawScores();
  },
});
