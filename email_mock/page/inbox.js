// A mail's contents are only ever set as text.
const [list, pane, stats] = ["list", "mail", "stats"].map((id) => document.getElementById(id));
let chosen = null;
let shown = null;

function fill(template, ...texts) {
  const copy = document.getElementById(template).content.cloneNode(true);
  copy.querySelectorAll(":not(button)").forEach((element, index) => { element.textContent = texts[index]; });
  return copy;
}

// Finds the recipient and the subject of a raw order, or of a provider's JSON or form.
function read(message) {
  let fields;
  let body = message.body;
  try {
    fields = JSON.parse(body) ?? {};
    body = JSON.stringify(fields, null, 2);
  } catch {
    fields = Object.fromEntries(new URLSearchParams(body));
  }
  const first = (...values) => values.flat().find((value) => ["string", "number"].includes(typeof value));
  const order = first(fields._id);
  return {
    body,
    to: first(fields.to, fields.To, fields.personalizations?.[0]?.to?.[0]?.email, fields.email) ?? "No recipient",
    subject: first(fields.subject, fields.Subject) ?? (order === undefined ? message.path : `Order ${order}`),
    verdict: `${message.status} ${message.repeat ? "repeat" : message.status === 200 ? "accepted" : "refused"}`,
  };
}

function open(message) {
  const { to, subject, verdict, body } = read(message);
  const about = `${to}\n${verdict} · POST ${message.path} · ${message.size} bytes\nIdempotency-Key: ${message.idempotency_key ?? "none"}`;
  pane.replaceChildren(fill("open", subject, about, body));
  for (const button of list.children) button.ariaCurrent = button.value === message.id;
}

function row(message) {
  const { to, subject, verdict } = read(message);
  const button = fill("row", subject, verdict, to, new Date(message.time * 1000).toLocaleTimeString()).firstChild;
  button.querySelector(".status").classList.toggle("accepted", message.status === 200 && !message.repeat);
  return Object.assign(button, { value: message.id, onclick: () => open(chosen = message) });
}

async function refresh() {
  const counts = await (await fetch("stats")).json();
  stats.textContent = Object.entries(counts).map(([name, count]) => `${count.toLocaleString("en")} ${name}`).join(" · ");
  if (counts.requests === shown) return;
  const messages = await (await fetch("messages")).json();
  shown = counts.requests;
  list.replaceChildren(...messages.map(row));
  if (messages.length) open(chosen ?? messages[0]);
}

setInterval(() => refresh().catch(() => { stats.textContent = "The mock does not answer."; }), 1000);
refresh();
