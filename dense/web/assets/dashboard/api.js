const TOKEN = "dense.token";
const TIMEOUT_MS = 15_000;

/** This node's API, with the token of this tab. Only a viewer's token is kept beyond the tab. */
export class Api {
  /** @param {string} token */
  constructor(token) {
    this.token = token.replace(/[^!-~]/g, "");
  }

  /** Take any token out of the address, so that it is not bookmarked or copied, and return the tab's API or null. */
  static ofTab() {
    const given = new URLSearchParams(location.hash.slice(1));
    if (given.has("token")) {
      sessionStorage.setItem(TOKEN, given.get("token") ?? "");
      given.delete("token");
      history.replaceState(null, "", location.pathname + (given.size ? `#${given}` : ""));
    }
    const token = sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
    return token ? new Api(token) : null;
  }

  /** @param {string | null} token Null signs out. */
  static keep(token) {
    if (token) sessionStorage.setItem(TOKEN, token);
    else for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN);
  }

  /** Keep this token for new tabs too, such as an alert's link opens. */
  share() {
    localStorage.setItem(TOKEN, this.token);
  }

  /**
   * @param {string} path
   * @param {Record<string, any>} query Parameters that are null are left out.
   */
  get(path, query = {}) {
    const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
    return this.call("GET", given.size ? `${path}?${given}` : path);
  }

  /**
   * Resolve to the answer's JSON. An error has a `status` if the node answered.
   * @param {string} method
   * @param {string} path
   * @param {object} [body]
   */
  async call(method, path, body) {
    const headers = { Authorization: `Bearer ${this.token}`, "Content-Type": "application/json" };
    const options = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) };
    const silent = () => Promise.reject(new Error("This node does not answer."));
    const response = await fetch(`v1/${path}`, { ...options, cache: "no-store" }).catch(silent);
    const answer = await response.json().catch(silent);
    if (response.ok) return answer;
    throw Object.assign(new Error(answer.error), { status: response.status });
  }
}

/**
 * Give the path of something that belongs to an application.
 * @param {string} app
 * @param {...string} parts
 */
export function pathOf(app, ...parts) {
  return ["apps", app, ...parts].map(encodeURIComponent).join("/");
}

/** Turn a promise's 404 into null. */
export function ifFound(/** @type {Promise<any>} */ answer) {
  return answer.catch((error) => (error.status === 404 ? null : Promise.reject(error)));
}

/** Write an area as the API takes it: within the world, and with its west above its east at the antimeridian. */
export function bboxOf(/** @type {Box} */ [west, south, east, north]) {
  const wrapped = (/** @type {number} */ lon) => lon - 360 * Math.round(lon / 360);
  const [left, right] = east - west >= 360 ? [-180, 180] : [wrapped(west), wrapped(east)];
  return [left, Math.max(south, -90), right, Math.min(north, 90)].join();
}
