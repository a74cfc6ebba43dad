// The phone page: consent, the browser's location and microphone, and what has been sent.
// Its address ends in #stream=S&token=T, and optionally &heartbeat=SECONDS and &offset=DB.
(() => {
  const [MEASURE_MS, FRAME_MS] = [500, 50];
  const part = (id) => document.getElementById(id);
  let settings, sharing, problem;

  // The settings are kept for this tab only, and taken out of the address, so that the token is not shared with it.
  function readAddress() {
    if (location.hash) sessionStorage.setItem("dense.phone", location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
    const given = new URLSearchParams(sessionStorage.getItem("dense.phone") ?? "");
    const amount = (name, usual) => (Number.isFinite(parseFloat(given.get(name))) ? parseFloat(given.get(name)) : usual);
    const token = given.get("token")?.replace(/[^!-~]/g, "");
    const [heartbeatS, offsetDb] = [Math.max(amount("heartbeat", 30), 0.2), amount("offset", 100)];
    settings = { stream: given.get("stream"), token, heartbeatS, offsetDb };
    const unusable = !isSecureContext
      ? "Browsers give a page your location only over HTTPS. The node needs --tls-cert, or a proxy with TLS."
      : !(settings.stream && token) && "This link is incomplete. Open the one from: dense token device STREAM ID";
    part("where").textContent = settings.stream ? `${settings.stream} at ${location.host}` : location.host;
    part("share").disabled = Boolean(unusable);
    stop(unusable);
  }

  // Resolves to a function that measures the level over half a second, in dB above `-offsetDb` of full scale.
  async function openMicrophone({ signal }) {
    const context = new AudioContext();
    signal.addEventListener("abort", () => context.close());
    const untouched = { autoGainControl: false, echoCancellation: false, noiseSuppression: false };
    const microphone = await navigator.mediaDevices.getUserMedia({ audio: untouched });
    const release = () => microphone.getTracks().forEach((track) => track.stop());
    if (signal.aborted) return release();
    signal.addEventListener("abort", release);
    const analyser = new AnalyserNode(context, { fftSize: 2048 });
    context.createMediaStreamSource(microphone).connect(analyser);
    const frame = new Float32Array(analyser.fftSize);
    const power = () => (analyser.getFloatTimeDomainData(frame), frame.reduce((sum, x) => sum + x * x, 0) / frame.length);
    return async () => {
      let energy = 0;
      for (let ms = 0; ms < MEASURE_MS; ms += FRAME_MS) {
        await new Promise((resolve) => setTimeout(resolve, FRAME_MS));
        energy += (power() * FRAME_MS) / MEASURE_MS;
      }
      const heard = energy > 0 && context.state === "running"; // a muted microphone gives zeros, which is no reading
      return heard ? 10 * Math.log10(energy) + settings.offsetDb : null;
    };
  }

  function followLocation(reporter, { signal }) {
    const found = ({ coords, timestamp }) => {
      problem = null;
      const { latitude: lat, longitude: lon, speed, accuracy } = coords;
      reporter.report({ time: timestamp / 1000, lat, lon, speed, accuracy });
    };
    const failed = (error) => {
      if (error.code === error.PERMISSION_DENIED) {
        return stop("This page may not use your location. Allow it in the browser's settings.");
      }
      reporter.losePosition();
      problem = "Looking for your position.";
      draw();
    };
    const watching = navigator.geolocation.watchPosition(found, failed, { enableHighAccuracy: true });
    signal.addEventListener("abort", () => navigator.geolocation.clearWatch(watching));
  }

  // A hidden page is told of no movement, so it must not vouch for its last position. It starts afresh when shown.
  function whileVisible(reporter, { signal }) {
    let visible;
    const update = () => {
      visible?.abort();
      reporter.losePosition();
      if (document.hidden || signal.aborted) return;
      const now = (visible = new AbortController());
      followLocation(reporter, now);
      const keep = (lock) => (now.signal.aborted ? lock.release() : now.signal.addEventListener("abort", () => lock.release()));
      navigator.wakeLock?.request("screen").then(keep, () => {});
    };
    document.addEventListener("visibilitychange", update, { signal });
    signal.addEventListener("abort", update);
    update();
  }

  async function start() {
    const now = (sharing = new AbortController());
    const sensors = new Map();
    problem = null;
    draw();
    if (part("listen").checked) {
      try {
        sensors.set("sound_db", await openMicrophone(now));
      } catch {
        [part("listen").checked, now.remark] = [false, "The microphone is not available, so only your position is shared."];
      }
    }
    if (now.signal.aborted) return;
    now.reporter = new Dense.Reporter({ ...settings, sensors, onChange: draw, onRefused: stop });
    now.signal.addEventListener("abort", () => now.reporter.stop());
    whileVisible(now.reporter, now);
    draw();
  }

  function stop(why) {
    sharing?.abort();
    [sharing, problem] = [null, why];
    draw();
  }

  function draw() {
    const { reporter, remark } = sharing ?? {};
    const { number } = Dense;
    const write = (id, text) => part(id).textContent === text || (part(id).textContent = text);
    const trouble = problem || reporter?.problem || remark;
    document.body.classList.toggle("sharing", Boolean(sharing));
    [part("listen").disabled, part("problem").hidden] = [Boolean(sharing), !trouble];
    write("problem", trouble || "");
    write("share", sharing ? "Stop sharing" : "Start sharing");
    const progress = reporter?.problem ? "Trying again" : reporter?.counts.accepted ? "Sharing" : "Starting";
    write("state", sharing ? progress : "Not sharing");
    if (!reporter) return;
    const { accepted, skipped, forgotten, readings } = reporter.counts;
    part("counts").replaceChildren(Dense.facts([
      ["Reports sent", number(accepted)],
      ["Skipped as unchanged", number(skipped)],
      ["Waiting", number(reporter.waiting.length)],
      ["Forgotten while offline", forgotten ? number(forgotten) : null],
      ["Sound levels sent", reporter.sensors.size ? number(readings) : null],
      ["Last level, uncalibrated", readings ? `${number(reporter.reading)} dB` : null],
    ]));
  }

  part("share").addEventListener("click", () => (sharing ? stop() : start()));
  addEventListener("hashchange", readAddress);
  readAddress();
})();
