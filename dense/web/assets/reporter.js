// A device in a browser: the twin of dense.device.Device. It skips unchanged positions, keeps its presence with
// heartbeats, holds fixes while offline, and answers requests. With sensors it keeps a WebSocket open, so that requests
// are pushed; whenever that is closed, it uses plain HTTP.
Dense.Reporter = class {
  static MOVED_M = 10;
  static FINEST_M = 20; // any accuracy up to this is good enough for an eps of 10 m
  static BUFFER = 2000;
  static BEATS_PER_FIX = 10;
  static TIMEOUT_MS = 20_000;

  #told = null; // the last position queued
  #here = null;
  #repeat = null; // the last heartbeat, or position sent in place of one
  #beats = 0;
  #clockErrorS = 0; // what this phone's clock lacks, once the node has dropped a fix for its time
  #resent = false; // the last message made up for one that was dropped
  #socket = null;
  #seq = 0;
  #awaited = new Map();
  #asked = new Set();
  #wake = () => {};

  // sensors: a Map from names to async functions. onRefused is called with a sentence if the token is no good.
  constructor({ stream, token, sensors, heartbeatS, onChange, onRefused }) {
    Object.assign(this, { stream: encodeURIComponent(stream), token, sensors, heartbeatS, onChange, onRefused });
    this.waiting = [];
    this.counts = { accepted: 0, skipped: 0, forgotten: 0, readings: 0 };
    this.problem = null;
    this.stopping = new AbortController();
    addEventListener("online", () => this.#wake(), { signal: this.stopping.signal });
    this.#keepSending();
  }

  // Nothing more is sent, not even what waits.
  stop() {
    this.stopping.abort();
    this.#socket?.close();
    this.#wake();
  }

  report(fix) {
    const [told, { lat, lon }] = [this.#told, (this.#here = fix)];
    const east = told && (((lon - told.lon + 540) % 360) - 180) * Math.cos((lat * Math.PI) / 180);
    const [before, now] = [told, fix].map((each) => Math.max(each?.accuracy ?? 0, Dense.Reporter.FINEST_M));
    const asAccurate = Math.max(before, now) <= 1.5 * Math.min(before, now);
    if (told && asAccurate && Math.hypot(east, lat - told.lat) * 111_195 < Dense.Reporter.MOVED_M) this.counts.skipped++;
    else {
      [this.#told, this.#beats] = [fix, 0];
      this.#queue(fix);
      if (!this.problem) this.#wake();
    }
    this.onChange();
  }

  losePosition() {
    this.#here = null;
  }

  #queue(fix) {
    if (this.waiting.push(fix) > Dense.Reporter.BUFFER) this.counts.forgotten += this.waiting.splice(0, 1).length;
  }

  // A heartbeat renews only a position that the node still has, so the position is sent instead whenever in doubt.
  #beat(inDoubt) {
    if (!this.#here) return void (this.#told = null);
    const whole = inDoubt || this.waiting.length || ++this.#beats >= Dense.Reporter.BEATS_PER_FIX;
    if (whole) [this.#told, this.#beats] = [this.#here, 0];
    if (this.waiting.at(-1) === this.#repeat) this.waiting.pop();
    this.#queue((this.#repeat = { ...(whole ? this.#here : { heartbeat: true }), time: Date.now() / 1000 }));
  }

  async #keepSending() {
    const rest = (ms) => new Promise((resolve) => setTimeout((this.#wake = resolve), ms));
    const everyMs = this.heartbeatS * 1000;
    let [pauseMs, beatAt] = [500, Date.now() + everyMs];
    while (!this.stopping.signal.aborted) {
      if (Date.now() >= beatAt) {
        this.#beat(Date.now() > beatAt + everyMs); // the page may have been asleep
        beatAt = Date.now() + everyMs;
      }
      if (!this.waiting.length) {
        await rest(beatAt - Date.now());
        continue;
      }
      const [fixes, broken, sentAt] = [[...this.waiting], this.problem, performance.now()];
      const answer = await this.#send("fixes", fixes.map((fix) => ({ ...fix, time: fix.time + this.#clockErrorS })));
      if (this.stopping.signal.aborted) return;
      if ([400, 401, 403, 413].includes(answer.status)) return this.onRefused(answer.error);
      this.problem = answer.status === 200 ? null : (answer.error ?? "There is no connection.");
      if (!this.problem) {
        const sent = new Set(fixes);
        this.waiting = this.waiting.filter((fix) => !sent.has(fix));
        this.counts.accepted += answer.accepted;
        [pauseMs, beatAt] = [500, Date.now() + everyMs];
        if (this.#mustResend(answer, (performance.now() - sentAt) / 1000) || broken) this.#beat(true);
        this.#openSocket();
      }
      this.onChange();
      if (this.problem) await rest((pauseMs = Math.min(2 * pauseMs, 30_000)) * (0.5 + Math.random() / 2));
    }
  }

  // Whether to send the position again, because the node could not use what it got. A wrong clock is corrected first.
  #mustResend({ dropped, now }, roundTripS) {
    const mistimed = dropped.expired || dropped.future;
    const errorS = now - Date.now() / 1000 - this.#clockErrorS;
    const corrected = mistimed && Math.abs(errorS) > roundTripS + 2;
    if (corrected) this.#clockErrorS += errorS;
    return (this.#resent = corrected || ((mistimed || dropped.not_present) && !this.#resent));
  }

  // Resolves to the node's answer with its status, or to {} if there was none.
  async #send(kind, body) {
    try {
      const overSocket = this.#socket?.readyState === WebSocket.OPEN;
      const answer = await (overSocket ? this.#overSocket(kind, body) : this.#overHttp(kind, body));
      for (const request of answer.requests ?? []) this.#answer(request);
      return answer;
    } catch {
      return {};
    }
  }

  async #overHttp(kind, body) {
    const response = await fetch(`v1/${kind}/${this.stream}${this.sensors.size ? "" : "?requests=no"}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${this.token}` },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(Dense.Reporter.TIMEOUT_MS),
    });
    return { ...(await response.json()), status: response.status };
  }

  #overSocket(kind, body) {
    const [socket, seq] = [this.#socket, ++this.#seq];
    const timer = setTimeout(() => this.#hangUp(socket), Dense.Reporter.TIMEOUT_MS);
    socket.send(JSON.stringify({ seq, [kind]: body }));
    return new Promise((resolve) => this.#awaited.set(seq, resolve)).finally(() => {
      clearTimeout(timer);
      this.#awaited.delete(seq);
    });
  }

  #openSocket() {
    if (this.#socket || !this.sensors.size) return;
    const address = new URL(`v1/socket/${this.stream}?${new URLSearchParams({ token: this.token })}`, location.href);
    const socket = (this.#socket = new WebSocket(address.href.replace(/^http/, "ws")));
    socket.onclose = () => this.#hangUp(socket);
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if ("seq" in message) this.#awaited.get(message.seq)?.(message);
      else for (const request of message.requests) this.#answer(request);
    };
  }

  #hangUp(socket) {
    socket.close();
    if (this.#socket !== socket) return;
    this.#socket = null;
    for (const resolve of this.#awaited.values()) resolve({});
  }

  async #answer({ request, sensor }) {
    if (!this.sensors.has(sensor) || this.#asked.has(request)) return;
    if (this.#asked.add(request).size > 256) this.#asked.delete(this.#asked.values().next().value);
    const value = await this.sensors.get(sensor)();
    if (value == null || this.stopping.signal.aborted) return;
    const { status } = await this.#send("readings", { request, value });
    if (status === 200) [this.counts.readings, this.reading] = [this.counts.readings + 1, value];
    else if (!(status < 429)) this.#asked.delete(request);
    this.onChange();
  }
};
