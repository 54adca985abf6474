// The web view's one script. It keeps a page fresh, and signs a verdict with a key that never leaves the browser.
// Every page can be read without it.

const REFRESH_MS = 5000;
const PAYLOAD_TYPE = "application/vnd.in-toto+json";
const OPENSSH_MAGIC = "openssh-key-v1\0";
const MAX_KEY_BYTES = 10000;
// RFC 8410: these bytes and an Ed25519 seed make the PKCS #8 form, which is the one that WebCrypto imports.
const PKCS8_PREFIX = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

const root = new URL(".", import.meta.url);
const byId = (id) => document.getElementById(id);
const utf8 = (text) => new TextEncoder().encode(text);
const base64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));

// Keeping the page fresh

let freshAt = new Date();

async function load(address) {
  const reply = await fetch(address, { signal: AbortSignal.timeout(120000) }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (reply.ok) return page;
  if (reply.status === 401) throw new Error("You are signed out. Reload the page to sign in.");
  throw new Error(page.getElementById("refusal")?.textContent ?? `The server answers with status ${reply.status}.`);
}

async function reloadContent() {
  const content = (await load(location.href)).getElementById("content");
  // A comment that is being written, and the file that was chosen, stay as they are.
  const [form, focused] = [byId("signing"), document.activeElement];
  if (form) content.querySelector("#signing")?.replaceWith(form);
  byId("content").replaceWith(content);
  if (focused.isConnected) focused.focus({ preventScroll: true });
  prepare();
}

async function refresh() {
  const live = byId("live");
  try {
    if (live && !document.hidden) {
      const fresh = (await load(live.dataset.from)).getElementById("live");
      if (fresh.dataset.version !== live.dataset.version) await reloadContent();
      else if (!fresh.isEqualNode(live)) live.replaceWith(fresh);
      freshAt = new Date();
      byId("stale").hidden = true;
    }
  } catch (error) {
    byId("stale").textContent = `This page is as of ${freshAt.toLocaleTimeString()}. ${error.message}`;
    byId("stale").hidden = false;
  }
  setTimeout(refresh, REFRESH_MS);
}

function prepare() {
  byId("signing")?.removeAttribute("hidden");
  // Behind a proxy, only the browser knows the address that people use.
  for (const place of document.querySelectorAll(".address")) place.textContent = root.href.replace(/\/$/, "");
}

// Signing

// Read an unencrypted key file, as OpenSSH's PROTOCOL.key lays it out.
function parseKey(text) {
  const wrong = new Error("That is not an OpenSSH private key. Choose the file that `lookseal key new` wrote, not its .pub.");
  const armoured = /-----BEGIN OPENSSH PRIVATE KEY-----([\w+/=\s]+)-----END/.exec(text);
  if (!armoured) throw wrong;
  const bytes = Uint8Array.from(atob(armoured[1]), (letter) => letter.charCodeAt(0));
  let at = 0;
  const take = (count) => {
    if (at + count > bytes.length) throw wrong;
    return bytes.slice(at, (at += count));
  };
  const number = () => new DataView(take(4).buffer).getUint32(0);
  const field = () => take(number());
  const word = (raw) => new TextDecoder().decode(raw);
  if (word(take(OPENSSH_MAGIC.length)) !== OPENSSH_MAGIC) throw wrong;
  if (word(field()) !== "none") {
    throw new Error("That key has a passphrase, which a browser cannot unlock. Use the command below.");
  }
  field(); // the key derivation
  field(); // its options
  number(); // the count of keys
  field(); // the public key
  take(12); // the length of the private part, and two check numbers
  if (word(field()) !== "ssh-ed25519") throw new Error("That is not an Ed25519 key. `lookseal key new` makes one.");
  return { publicKey: field(), seed: field().slice(0, 32) };
}

// Make the same DSSE envelope as `lookseal sign`. Keys are in sorted order, so the JSON is canonical.
async function signVerdict(file, sealDigest, approve, comment) {
  if (!crypto.subtle) throw new Error("A browser signs only over https. Use the command below.");
  const { publicKey, seed } = parseKey(await file.slice(0, MAX_KEY_BYTES).text());
  const payload = utf8(JSON.stringify({
    _type: "https://in-toto.io/Statement/v1",
    predicate: { approve, comment: comment.toWellFormed(), time: new Date().toISOString() },
    predicateType: "urn:lookseal:signoff:v1",
    subject: [{ digest: { sha256: sealDigest.replace("sha256:", "") }, name: "seal" }],
  }));
  const key = await crypto.subtle
    .importKey("pkcs8", Uint8Array.from([...PKCS8_PREFIX, ...seed]), "Ed25519", false, ["sign"])
    .catch(() => {
      throw new Error("This browser cannot sign with Ed25519 keys. Use the command below.");
    });
  const preamble = utf8(`DSSEv1 ${PAYLOAD_TYPE.length} ${PAYLOAD_TYPE} ${payload.length} `);
  const signature = await crypto.subtle.sign("Ed25519", key, Uint8Array.from([...preamble, ...payload]));
  const id = await crypto.subtle.digest("SHA-256", Uint8Array.from([...utf8("lookseal\n"), 1, ...publicKey]));
  return {
    payload: base64(payload),
    payloadType: PAYLOAD_TYPE,
    signatures: [{
      keyid: new DataView(id).getUint32(0).toString(16).padStart(8, "0"),
      sig: base64(new Uint8Array(signature)),
    }],
  };
}

async function submitVerdict(form, approve) {
  const { experiment, seal } = form.dataset;
  const envelope = await signVerdict(byId("key-file").files[0], seal, approve, byId("comment").value);
  const reply = await fetch(new URL("signoff", root), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ experiment: JSON.parse(experiment), envelope }),
  }).catch(() => {
    throw new Error("The server cannot be reached, so your verdict may not be logged. It is safe to try again.");
  });
  if (!reply.ok) {
    const failure = await reply.json().catch(() => null);
    throw new Error(failure?.error.message ?? `The server answers with status ${reply.status}. It is safe to try again.`);
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.id !== "signing") return;
  event.preventDefault();
  const [approve, answer, controls] = [event.submitter.value === "approve", byId("answer"), form.querySelector("fieldset")];
  const say = (tone, text) => Object.assign(answer, { className: `alert ${tone}`, textContent: text, hidden: false });
  controls.disabled = true;
  try {
    await submitVerdict(form, approve);
    form.reset();
    say("good", `Your ${approve ? "approval" : "rejection"} is signed and logged.`);
    await reloadContent().catch(() => {}); // the next refresh tries again, and says so if it fails
  } catch (error) {
    say("bad", error.message);
  }
  controls.disabled = false;
});

prepare();
setTimeout(refresh, REFRESH_MS);
