import { asError } from "../../../results/report/assets/viewer/dom.js";
import { NodeSource } from "./node_source.js";
import { Rates } from "./rates.js";

const [SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS] = [250, 1000];

/** All that one token has been told, kept fresh by polling. Signing in or out drops the session, and so all of that. */
export class Session {
  /** @type {Cluster | null} */
  cluster = null;
  /** @type {NodeSource | null} */
  source = null;
  rates = new Rates(1);
  /** @type {string | null} */
  role = null;
  /** @type {(Error & {status?: number}) | null} Why the last poll failed. */
  failure = null;
  #ended = false;
  /** Poll now. */
  wake = () => {};
  /** @type {Promise<void> | null} */
  #slowly = null;

  /**
   * @param {import("./api.js").Api} api
   * @param {import("../../../results/report/assets/viewer/store.js").Store} store
   * @param {() => void} onChange
   */
  constructor(api, store, onChange) {
    this.api = api;
    this.store = store;
    this.onChange = onChange;
    this.#keepPolling();
  }

  end() {
    this.#ended = true;
  }

  /** Drop what belongs to another application than the chosen one, and ask at once. */
  followChoice() {
    if (!this.cluster || this.store.state.app === (this.cluster.app?.name ?? null)) return;
    this.#choose(this.cluster);
    this.wake();
  }

  async #keepPolling() {
    while (!this.#ended) {
      const woken = new Promise((resolve) => {
        this.wake = () => resolve(null);
      });
      try {
        if (!document.hidden) await this.#poll();
        this.failure = null;
      } catch (error) {
        this.failure = asError(error);
      }
      if (!this.#ended) this.onChange();
      const pauseMs = Math.min(Math.max((this.source?.periodMs ?? Infinity) / 4, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS);
      await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, pauseMs))]);
    }
  }

  async #poll() {
    const { api } = this;
    const [status, apps, token] = await Promise.all([
      api.get("status"),
      api.get("apps"),
      this.role ?? api.get("token"),
    ]);
    if (this.#ended) return;
    if (!this.role && token.role === "viewer") api.share();
    this.role ??= token.role;
    const cluster = this.#choose({ at: Date.now(), status, apps });
    const { source, rates } = this;
    if (cluster.stream) rates.note("", cluster.stream.received);
    for (const [name, { handled }] of Object.entries(cluster.figures?.components ?? {})) rates.note(name, handled);
    if (status.problem) this.onChange(); // with no leader, the next answers are slow
    await source?.refresh(cluster, this.store.state);
    this.#slowly ??= this.#refreshSlowly();
  }

  /** This runs beside the polls, so that a slow answer does not make the page stale. What fails is asked again. */
  async #refreshSlowly() {
    await this.source?.refreshSlowly(this.store.state).catch(() => {});
    this.#slowly = null;
    if (!this.#ended) this.onChange();
  }

  /** Pick the chosen application out of an answer. Another run of it, or another graph, gets a new source. */
  #choose(/** @type {Cluster} */ { at, status, apps }) {
    const name = this.store.state.app ?? (apps.find(({ running }) => running) ?? apps[0])?.name;
    const app = apps.find((one) => one.name === name);
    const identity = (/** @type {App | undefined} */ one) => JSON.stringify({ ...one, running: null, failure: null });
    if (identity(app) !== identity(this.source?.app)) {
      this.source = app ? new NodeSource(this.api, app) : null;
      this.rates = new Rates((this.source?.periodMs ?? 0) / 1000);
    }
    const figures = status.apps.find((one) => one.name === name);
    const stream = status.streams.find((one) => one.apps.includes(name));
    const cluster = { at, status, apps, app, figures, stream };
    this.cluster = cluster;
    if (app && this.store.state.app === null) this.store.set({ app: name });
    return cluster;
  }
}
