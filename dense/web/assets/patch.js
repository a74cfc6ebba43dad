// Make an element's children look like `wanted`, changing only what differs, so that focus, scrolling and selected
// text outlast a refresh. Children with a data-key are matched by it, and others by position. An element with
// data-own is left alone. Listeners are not copied: put them on `element`.
Dense.patch = (element, ...wanted) => {
  const focused = document.activeElement;
  const keyed = new Map([...element.children].map((child) => [child.dataset.key, child]));
  const nodes = wanted.filter((node) => node != null && node !== false);
  for (const [index, given] of nodes.entries()) {
    const node = typeof given === "string" ? document.createTextNode(given) : given;
    const here = element.childNodes[index];
    const key = node.dataset?.key;
    const old = key ? keyed.get(key) : here?.dataset?.key ? null : here;
    const kept = old?.nodeName === node.nodeName ? old : node;
    if (kept !== here) element.insertBefore(kept, here ?? null);
    if (kept === node || kept.hasAttribute?.("data-own") || kept.isEqualNode(node)) continue;
    if (node instanceof Text) {
      kept.data = node.data;
      continue;
    }
    for (const name of kept.getAttributeNames()) if (!node.hasAttribute(name)) kept.removeAttribute(name);
    for (const { name, value } of node.attributes) if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
    Dense.patch(kept, ...node.childNodes);
  }
  while (element.childNodes.length > nodes.length) element.lastChild.remove();
  if (focused !== document.activeElement && element.contains(focused)) focused.focus({ preventScroll: true });
};
