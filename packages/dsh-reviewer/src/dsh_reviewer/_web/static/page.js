import { drawFigures } from "./figures.js";
import { startFinder } from "./finder.js";
import { refreshSettings } from "./settings.js";
import { byId, poll } from "./shared.js";
import { drawTurn } from "./turns.js";

poll(refreshSettings);
startFinder({ path: "api/turns", list: byId("turns"), drawItem: drawTurn, drawFigures, whenEmpty: "noReviews" });
