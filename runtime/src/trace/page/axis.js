// The timeline's axis. Work often takes microseconds between pauses of many milliseconds, so the
// longest stretches in which nothing ran can be drawn short. A *place* is a time after that.

/** @typedef {{start: number, end: number, place: number, scale: number}} Stretch */

const MOST_PAUSES = 64;
/** A pause is shortened if it is longer than this share of what is left at full length. */
const LONG_PAUSE = 0.03;

class Axis {
  /** @param {boolean} shortensPauses */
  constructor(shortensPauses) {
    const end = runs.reduce((latest, run) => Math.max(latest, run.end), 1);
    const pauses = shortensPauses ? Axis.pauses(end) : [];
    let [rest, count, kept] = [end, 0, end];
    pauses.forEach(([from, to], index) => {
      rest -= to - from;
      if (rest > 0 && to - from > LONG_PAUSE * rest) [count, kept] = [index + 1, rest];
    });
    const width = kept * Math.min(0.06, 0.3 / count);

    /** @type {Stretch[]} */
    this.stretches = [];
    this.length = 0;
    let now = 0;
    /** @param {number} until @param {number} scale @returns {void} */
    const extend = (until, scale) => {
      if (until <= now) return;
      this.stretches.push({ start: now, end: until, place: this.length, scale });
      this.length += (until - now) * scale;
      now = until;
    };
    for (const [from, to] of pauses.slice(0, count).sort((a, b) => a[0] - b[0])) {
      extend(from, 1);
      extend(to, Math.min(1, width / (to - from)));
    }
    extend(end, 1);
  }

  /** The longest first. @param {number} end @returns {[number, number][]} */
  static pauses(end) {
    const work = runs.filter((run) => !recording.lanes[run.lane].isProgram).sort((a, b) => a.start - b.start);
    /** @type {[number, number][]} */
    const pauses = [];
    let start = 0;
    for (const run of [...work, { start: end, end }]) {
      if (run.start > start) pauses.push([start, run.start]);
      start = Math.max(start, run.end);
    }
    return pauses.sort((a, b) => b[1] - b[0] - (a[1] - a[0])).slice(0, MOST_PAUSES);
  }

  /** @param {(stretch: Stretch) => boolean} isPast @returns {Stretch} */
  find(isPast) {
    return this.stretches[Math.max(0, firstPast(this.stretches, isPast) - 1)];
  }

  /** @param {number} time @returns {number} */
  place(time) {
    const { start, place, scale } = this.find((stretch) => stretch.start > time);
    return place + (time - start) * scale;
  }

  /** @param {number} at A place. @returns {number} */
  time(at) {
    const { start, place, scale } = this.find((stretch) => stretch.place > at);
    return start + (at - place) / scale;
  }
}

/** The least of 1, 2, 5, 10, 20 and so on that is at least this. @param {number} least @returns {number} */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}
