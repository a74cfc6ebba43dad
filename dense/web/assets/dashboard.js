// The dashboard: signing in, asking the node once a second, and drawing what it says.
(() => {
  const { el, patch, figures } = Dense;
  const [EVERY_MS, TIMEOUT_MS] = [1000, 15_000];
  const part = (id) => document.getElementById(id);
  const main = document.querySelector("main");
  const list = new Dense.LiveEvents(part("happening"), { onSelect: select });
  let [token, wanted, status, graphs, watch, map, selected, lost] = [sessionStorage.getItem("dense.token")];
  let wake = () => {};

  // The token is kept for this tab only, and taken out of the address, so that it is not bookmarked or shown.
  function readAddress() {
    const given = new URLSearchParams(location.hash.slice(1));
    if (given.has("token")) sessionStorage.setItem("dense.token", (token = given.get("token")));
    choose(given.get("app"));
  }

  function choose(name) {
    wanted = name;
    history.replaceState(null, "", location.pathname + (name ? `#${new URLSearchParams({ app: name })}` : ""));
    wake();
  }

  async function get(path) {
    const headers = { Authorization: `Bearer ${token.replace(/[^!-~]/g, "")}` };
    const response = await fetch(path, { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    const answer = await response.json();
    if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
    return answer;
  }

  const ownFigures = () => status.apps.find(({ name }) => name === watch?.app.name);
  const ownStream = () => status.streams.find(({ apps }) => apps.includes(watch?.app.name));

  async function refresh() {
    [status, graphs] = await Promise.all([get("v1/status"), get("v1/apps")]);
    graphs = graphs.filter(({ running, name }) => running || name === wanted);
    const app = graphs.find(({ name }) => name === (wanted ?? watch?.app.name)) ?? graphs[0];
    if (JSON.stringify(app) !== JSON.stringify(watch?.app)) {
      [watch, selected] = [app && new Dense.Watch(get, app), null];
      map?.reset();
    }
    if (!watch) return;
    if (ownStream()) watch.rates.note("", ownStream().received);
    for (const [name, { handled }] of Object.entries(ownFigures()?.components ?? {})) watch.rates.note(name, handled);
    await watch.refresh(ownFigures()?.estimates ?? []);
  }

  // The events of the last period, and those before it, numbered in that order.
  function ranked() {
    const events = watch.latest?.events ?? [];
    const earlier = watch.earlier.filter(({ id }) => !events.some((event) => event.id === id)).slice(0, 10);
    for (const [index, { properties }] of [...events, ...earlier].entries()) properties.rank = index + 1;
    return { events, earlier, selected };
  }

  function select(id) {
    selected = id === selected ? null : id;
    const { events, earlier } = ranked();
    const feature = [...events, ...earlier].find((one) => one.id === selected);
    if (feature) map.focus(feature);
    else map.map.goHome();
    draw();
  }

  function drawAlerts() {
    const others = (status?.nodes ?? []).filter(({ id, alive, url }) => alive && id !== status.node && /^https?:/.test(url));
    const fragment = new URLSearchParams({ token, app: watch?.app.name ?? "" });
    const link = ({ id, url }) => [" ", el("a", { href: `${url}/#${fragment}` }, id)];
    const away = lost && [`${lost} Trying again.`, others.length > 0 && " Or open another node:", ...others.flatMap(link)];
    const idle = status && !watch && "No application is running. Start one with: dense submit app.yaml";
    const stopped = watch && !watch.app.running && `The application ${watch.app.name} has been stopped.`;
    const troubles = status ? [idle, stopped, ...figures.troubles(status, ownStream(), ownFigures())].filter(Boolean) : [];
    const alerts = !token ? [] : away ? [away] : troubles.map((sentence) => [sentence]);
    patch(part("alerts"), ...alerts.map((content) => el("p", { class: "alert" }, ...content)));
  }

  function drawHeader() {
    const [name, end] = [watch?.app.name, watch?.latest?.end_us];
    document.title = name ? `${name} · DENSE` : "DENSE";
    patch(part("title"), name ?? "Live");
    part("app").hidden = !(graphs?.length > 1) || !token;
    patch(part("app"), ...(graphs ?? []).map((graph) => el("option", { value: graph.name }, graph.name)));
    if (name && document.activeElement !== part("app")) part("app").value = wanted = name;
    const period = end != null && `Period to ${watch.clock.moment(end / 1000)} ${watch.clock.timeZone}`;
    const state = el("span", { class: `key ${lost ? "lost" : "live"}` }, lost ? "Disconnected" : "Live");
    patch(part("pulse"), ...(token && status ? [period && el("span", { class: "when" }, period), state] : []));
  }

  function draw() {
    [part("sign-in").hidden, main.hidden] = [Boolean(token), !token || !status];
    main.classList.toggle("stale", Boolean(lost));
    main.classList.toggle("idle", !watch);
    drawHeader();
    drawAlerts();
    if (main.hidden) return;
    const [stream, app] = [ownStream(), ownFigures()];
    patch(part("nodes"), figures.nodes(status, stream));
    if (!watch) return;
    const { latest, backdrop, rates } = watch;
    patch(part("tiles"), ...figures.tiles({ stream, app, latest, fixesPerSecond: rates.of("") }));
    patch(part("apps"), figures.apps(status));
    patch(part("stream"), ...figures.stream(stream));
    patch(part("flow"), Dense.flow(watch.app, app, { rates, width: part("flow").clientWidth }));
    const shown = ranked();
    list.show(watch, shown);
    map ??= new Dense.LiveMap(part("map"), { onSelect: select });
    const events = [...shown.events, ...shown.earlier.filter(({ id }) => id === selected)];
    map.show({ events, samples: latest?.representatives ?? [], selected, backdrop });
    map.showRegions(stream?.regions ?? [], status.nodes);
    const withheld = latest?.chosen > 0 && !latest.representatives;
    patch(part("map-note"), "The backdrop shows only places that five or more devices have passed.",
      withheld && " Only an operator's token shows where representatives are.");
  }

  async function poll() {
    try {
      await refresh();
      lost = null;
      draw();
      await watch?.refreshSlowly();
    } catch (error) {
      if (error.status === 401 || error.status === 403) {
        sessionStorage.removeItem("dense.token");
        [token, part("refusal").textContent] = [null, error.message];
      }
      lost = error.status ? error.message : "This node does not answer.";
    }
  }

  async function keepWatching() {
    for (;;) {
      const woken = new Promise((resolve) => (wake = resolve));
      if (token && !document.hidden) await poll();
      try {
        draw();
      } catch (error) {
        reportError(error);
      }
      await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, EVERY_MS))]);
    }
  }

  part("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem("dense.token", (token = part("token").value.trim()));
    [part("token").value, part("refusal").textContent, lost] = ["", "", null];
    wake();
  });
  part("app").addEventListener("change", ({ target }) => choose(target.value));
  addEventListener("hashchange", readAddress);
  addEventListener("keydown", ({ key }) => key === "Escape" && selected && select(selected));
  document.addEventListener("visibilitychange", () => wake());
  readAddress();
  keepWatching();
})();
