// The demo page: joins the game, and draws the panels whenever a copy changes.

import { drawChat } from "./chat.js";
import { byId, show } from "./dom.js";
import { drawFeed, noteChanges } from "./feed.js";
import { attempt, callBackend, client, LOBBY, me, nameOf, onRedraw, redraw } from "./game.js";
import { drawHangar } from "./hangar.js";
import { drawMining } from "./mining.js";
import { avatar } from "./parts.js";
import { drawPeople } from "./people.js";
import { drawTeam } from "./team.js";

const COLOURS = ["Amber", "Azure", "Coral", "Crimson", "Golden", "Indigo", "Jade", "Silver"];
const BODIES = ["Comet", "Eclipse", "Meteor", "Nebula", "Orbit", "Pulsar", "Quasar", "Zenith"];
const TRANSPORTS = { websocket: "WebSocket", webtransport: "WebTransport" };

const nameInput = byId("name") as HTMLInputElement;
nameInput.onchange = () => attempt(rename(nameInput.value.trim() || randomName()));

onRedraw(drawName, drawPeople, drawTeam, drawChat, drawMining, drawHangar, drawFeed);
for (const event of ["loaded", "changed", "ended"] as const) client.on(event, redraw);
client.on("changed", noteChanges);
client.on("disconnected", ({ reason }) => showStatus("down", "Reconnecting", reason.message));
client.on("failed", ({ reason }) => showStatus("down", `Stopped: ${reason.message}`));
client.on("connected", ({ transport }) => {
  showStatus("live", `Live over ${TRANSPORTS[transport]}`);
  attempt(enter());
});
redraw();

/** On every connection, since a demo that starts again in a new folder knows nobody. */
async function enter(): Promise<void> {
  const profile = await client.read({ topic: `profile:${me()}` });
  if (profile.cells.length === 0) await rename(nameInput.value || randomName());
  await Promise.all([client.rooms.join(LOBBY), callBackend("welcome")]);
  await Promise.all([client.subscribe(`members:${LOBBY}`), client.subscribe("board:miners")]);
}

function rename(value: string): Promise<void> {
  return client.post([{ topic: `profile:${me()}`, key: "card", field: "name", value }]);
}

function randomName(): string {
  return [COLOURS, BODIES]
    .map((words) => words[Math.floor(Math.random() * words.length)])
    .join(" ");
}

function drawName(): void {
  show("my-avatar", avatar(me()));
  document.title = `${nameOf(me())} · Tidings demo`;
  const stored = client.own("profile")?.value("card", "name");
  if (stored && stored !== nameInput.defaultValue) {
    nameInput.defaultValue = stored;
    if (document.activeElement !== nameInput) nameInput.value = stored;
  }
}

function showStatus(look: string, text: string, detail = ""): void {
  Object.assign(byId("status"), { className: look, textContent: text, title: detail });
}
