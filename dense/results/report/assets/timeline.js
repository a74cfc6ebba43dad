// The slider and play button, over a picture of how many devices were in events. Periods are evenly spaced, so a
// stretch in which nobody was present takes no room.
Dense.timeline = (root, { periods, clock, onChange }) => {
  const [LABELS, THUMB] = [16, 12];
  const [slider, play, canvas] = ["input", "button", "canvas"].map((tag) => root.querySelector(tag));
  const count = periods.end.length;
  let timer = null;

  function set(period) {
    slider.value = period;
    slider.setAttribute("aria-valuetext", clock.moment(periods.end[period]));
    onChange(period);
  }

  function setPlaying(playing) {
    clearInterval(timer);
    const step = () => (slider.valueAsNumber < count - 1 ? set(slider.valueAsNumber + 1) : setPlaying(false));
    timer = playing ? setInterval(step, Math.min(Math.max(60_000 / count, 120), 400)) : null;
    play.setAttribute("aria-label", playing ? "Pause" : "Play");
    if (playing && slider.valueAsNumber === count - 1) set(0);
  }

  // Each kind has its own row and scale, so that a rare unusual event is not lost under the routine.
  function drawKinds(context, width, height) {
    const kinds = Dense.KINDS.filter((kind) => periods[kind].some(Boolean));
    const bars = Math.min(count, Math.floor(width));
    kinds.forEach((kind, row) => {
      const tallest = new Float64Array(bars);
      periods[kind].forEach((size, period) => {
        const bar = Math.floor((period * bars) / count);
        tallest[bar] = Math.max(tallest[bar], size);
      });
      const [most, room] = [Math.max(...tallest), height / kinds.length];
      context.fillStyle = Dense.colour(kind);
      context.beginPath();
      tallest.forEach((size, bar) => {
        const rise = size && Math.max((size / most) * (room - 2), 2);
        const across = width / bars;
        context.rect(bar * across, (row + 1) * room - rise, across > 4 ? across - 1 : across, rise);
      });
      context.fill();
    });
  }

  // Mark where days begin or, in a short run, hours, as far apart as their labels need.
  function drawLabels(context, width, height) {
    const hours = (periods.end[count - 1] - periods.end[0]) / 36e5;
    const unit = (time) => (hours > 40 ? clock.day(time) : clock.hour(time).slice(0, hours > 3 ? 2 : 4));
    const stride = Math.ceil(count / width);
    context.font = "11px system-ui, sans-serif";
    for (let period = 0, free = 0, last = null; period < count; period += stride) {
      const [time, x] = [periods.end[period], ((period + 0.5) * width) / count];
      const label = hours > 40 ? clock.day(time) : clock.hour(time);
      const needed = context.measureText(label).width + 12;
      if (unit(time) !== last && x >= free && x + needed < width + 12) {
        context.fillStyle = Dense.colour("line");
        context.fillRect(x, 0, 1, height);
        context.fillStyle = Dense.colour("quiet");
        context.fillText(label, x + 4, height - 3);
        free = x + needed;
      }
      last = unit(time);
    }
  }

  function draw() {
    const { clientWidth: width, clientHeight: height } = canvas;
    if (width <= THUMB) return;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const span = (width - THUMB) * (count / Math.max(count - 1, 1));
    context.translate((THUMB - span / count) / 2, 0);
    drawLabels(context, span, height);
    drawKinds(context, span, height - LABELS);
  }

  slider.max = count - 1;
  slider.addEventListener("input", () => set(slider.valueAsNumber));
  play.addEventListener("click", () => setPlaying(timer === null));
  new ResizeObserver(draw).observe(canvas);
  Dense.onThemeChange(draw);
  return { set, pause: () => setPlaying(false) };
};
