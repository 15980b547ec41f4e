// The lobby's chat, and direct conversations.

import type { Conversation, Message } from "../src/index.js";
import { byId, h, show } from "./dom.js";
import { attempt, client, LOBBY, me, nameOf, redraw } from "./game.js";
import { avatar, label } from "./parts.js";

const { chat } = client;
const input = byId("text") as HTMLInputElement;
let room = LOBBY;
let lastMarked: string | undefined;

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  attempt(chat.send({ room }, input.value));
  input.value = "";
};

export async function openConversation(player: string): Promise<void> {
  select(await chat.open(player));
  input.focus();
}

export function drawChat(): void {
  const conversations = chat.conversations();
  conversations.sort((a, b) => Number(b.room === LOBBY) - Number(a.room === LOBBY));
  const messages = chat.messages(room);
  show("rooms", ...conversations.map(tab));
  show("messages", ...messages.map(line));

  const current = conversations.find((conversation) => conversation.room === room);
  input.placeholder = `Message ${current?.with ? nameOf(current.with) : "the lobby"}`;
  const last = messages.at(-1)?.key;
  if (current && last && last > (current.read ?? "") && last !== lastMarked) {
    lastMarked = last;
    // At worst, a message stays unread.
    chat.markRead({ room }, last).catch(() => undefined);
  }
}

function select(chosen: string): void {
  room = chosen;
  redraw();
}

function tab(conversation: Conversation): HTMLElement {
  const { room: id, read = "" } = conversation;
  const unread = chat.messages(id).filter(({ key, author }) => key > read && author !== me());
  return h(
    "button",
    { key: id, class: id === room ? "tab chosen" : "tab", onclick: () => select(id) },
    h("bdi", {}, conversation.with ? nameOf(conversation.with) : "Lobby"),
    id !== room && unread.length > 0 && h("b", {}, String(unread.length)),
  );
}

function line({ key, author, text, sentAt }: Message): HTMLElement {
  const time = h("time", {}, sentAt.toLocaleTimeString([], { timeStyle: "short" }));
  return h(
    "li",
    { key, class: author === me() ? "message own" : "message" },
    avatar(author),
    h("div", {}, h("div", {}, label(author), time), h("p", {}, text)),
  );
}
