// Figures in words, spelt as the terminal spells them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
/** @type {Record<string, number>} */
const SECONDS = { d: 86400, h: 3600, min: 60, s: 1, ms: 0.001 };

/** @param {number} value */
export function number(value) {
  return (Math.abs(value) < 10 ? TENTHS : WHOLE).format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/**
 * @param {number} value
 * @param {Record<string, number>} units The largest first.
 */
function scaled(value, units) {
  const names = Object.keys(units);
  const unit = names.find((name) => value >= units[name]) ?? names[names.length - 1];
  return `${number(value / units[unit])} ${unit}`;
}

/** @param {number} seconds */
export function span(seconds) {
  return scaled(seconds, SECONDS);
}

/** @param {number} size */
export function bytes(size) {
  return scaled(size, { GB: 1e9, MB: 1e6, kB: 1e3, B: 1 });
}

/** @param {number} metres */
export function distance(metres) {
  return scaled(Number(metres.toPrecision(2)), { km: 1000, m: 1 });
}

/** Say how long ago something was, in its largest whole unit. */
export function ago(/** @type {number} */ ms) {
  const units = Object.entries({ year: 31_557_600_000, day: 86_400_000, hour: 3_600_000, minute: 60_000 });
  const [unit, size] = units.find(([, size]) => Math.abs(ms) >= 2 * size) ?? ["second", 1000];
  const amount = count(Math.floor(Math.abs(ms) / size), unit);
  if (Math.abs(ms) < 1000) return "just now";
  return ms < 0 ? `in ${amount}` : `${amount} ago`;
}

/** Spell the time from an event's first sighting to its last. */
export function lasted(/** @type {number} */ ms) {
  const parts = Object.entries({ h: Math.floor(ms / 3.6e6), m: Math.floor(ms / 6e4) % 60, s: (ms % 6e4) / 1000 });
  return parts.map(([unit, amount]) => (amount ? amount + unit : "")).join("") || "once";
}

/** Read a duration such as "1h30m", in milliseconds. */
export function durationMs(/** @type {string} */ text) {
  const parts = [...text.matchAll(/([\d.]+)([a-z]+)/g)];
  return Math.round(
    parts.reduce((sum, [, amount, unit]) => sum + 1000 * Number(amount) * (SECONDS[unit] ?? SECONDS.min), 0),
  );
}
