// The charts of backlog and throughput, drawn from the statuses that this page has read.

/** @import { Status } from "./types.js" */
import { clone, fill, find, setText } from "./dom.js";
import { count, plural } from "./format.js";

/** @typedef {{at: number, values: number[]}} Point  One value for each series, at a time in seconds. */

const width = 600;
const height = 100; // the size of the plot's viewBox
const keptSeconds = 600;
const gapSeconds = 10; // a longer time between two points leaves a gap in the line

export class Charts {
  #backlog = new Chart(find("#backlog"));
  #throughput = new Chart(find("#throughput"));
  /** @type {{uptime: number, totals: number[]} | undefined} */
  #last;

  /** @param {Status} status */
  add({ uptime_seconds: uptime, accepted, destinations }) {
    /** @param {"pending" | "delivered"} field */
    const sum = (field) => destinations.reduce((total, d) => total + d[field], 0);
    const at = Date.now() / 1000;
    const totals = [accepted, sum("delivered")];
    const last = this.#last;
    // Skip a status that comes just after the last one, as it does after an action. The time is too short to give a
    // rate.
    if (last && uptime >= last.uptime && uptime < last.uptime + 0.5) {
      return;
    }
    this.#backlog.add({ at, values: [sum("pending")] });
    if (last && uptime > last.uptime) {
      const seconds = uptime - last.uptime;
      const rates = totals.map((total, i) => Math.max(0, total - last.totals[i]) / seconds);
      this.#throughput.add({ at, values: rates });
    }
    this.#last = { uptime, totals };
  }
}

class Chart {
  /** @type {Point[]} */
  #points = [];
  #figure;

  /** @param {HTMLElement} figure */
  constructor(figure) {
    this.#figure = figure;
    figure.append(clone("plot"));
  }

  /** @param {Point} latest */
  add(latest) {
    const recent = this.#points.filter((p) => p.at > latest.at - keptSeconds && p.at <= latest.at);
    const points = [...recent, latest];
    const minutes = Math.max(1, Math.ceil((latest.at - points[0].at) / 60));
    const peak = roundUp(Math.max(1, ...points.flatMap((p) => p.values)));
    this.#points = points;
    fill(this.#figure, { ".peak": count(peak), ".span": `${plural(minutes, "minute")} ago` });

    latest.values.forEach((value, i) => {
      const series = [".first", ".second"][i];
      /** @param {Point} p */
      const coordinates = (p) => {
        const x = width * (1 - (latest.at - p.at) / 60 / minutes);
        const y = height * (1 - p.values[i] / peak);
        return [x, y];
      };
      const lines = runs(points).map((run) => run.map(coordinates));
      const areas = lines.map(areaUnder);
      find(`${series} .line`, this.#figure).setAttribute("d", path(lines));
      find(`${series} .area`, this.#figure).setAttribute("d", path(areas));
      setText(find(`${series} b`, this.#figure), count(value));
    });
  }
}

/**
 * Splits points into runs, with a new run after each gap in the polls.
 * @param {Point[]} points
 */
function runs(points) {
  const starts = [...points.keys()].filter((i) => i === 0 || points[i].at - points[i - 1].at > gapSeconds);
  return starts.map((start, i) => points.slice(start, starts[i + 1]));
}

/**
 * Returns the outline of the area between a line and the bottom of the plot.
 * @param {number[][]} line
 */
function areaUnder(line) {
  const [left] = line[0];
  const [right] = line[line.length - 1];
  return [[left, height], ...line, [right, height]];
}

/**
 * Returns the SVG path that draws some lines.
 * @param {number[][][]} lines
 */
function path(lines) {
  let commands = "";
  for (const line of lines) {
    const corners = line.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`);
    commands += `M${corners.join("L")}`;
  }
  return commands;
}

/**
 * Rounds up to 1, 2 or 5 times a power of ten.
 * @param {number} n
 */
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 2, 5].find((step) => step * power >= n) ?? 10);
}
