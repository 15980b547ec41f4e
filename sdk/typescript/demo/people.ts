// Friends, requests, and the others in the lobby.

import { openConversation } from "./chat.js";
import { type Child, h, show } from "./dom.js";
import { client, isBot, LOBBY, me, nameOf, shipOf } from "./game.js";
import { avatar, button, iconButton, label, ship } from "./parts.js";
import { invite } from "./team.js";

const { friends } = client;

export function drawPeople(): void {
  const inLobby = client.rooms.get(LOBBY)?.members.map(({ player }) => player) ?? [];
  const everyone = [...new Set([...friends.list().keys(), ...inLobby])]
    .filter((player) => player !== me())
    .sort((a, b) => Number(isBot(a)) - Number(isBot(b)) || nameOf(a).localeCompare(nameOf(b)));
  const whoAre = (...states: (string | undefined)[]) =>
    everyone.filter((player) => states.includes(friends.state(player)));
  show("friends", ...whoAre("incoming").map(request), ...whoAre("friend").map(friend));
  show("strangers", ...whoAre(undefined, "outgoing", "blocked").map(stranger));
}

function request(player: string): HTMLElement {
  return row(
    player,
    h("small", { class: "asks" }, "Wants to be friends"),
    button("Accept", () => friends.accept(player), "primary"),
    iconButton("no", "Decline", () => friends.decline(player)),
  );
}

function friend(player: string): HTMLElement {
  const flies = shipOf(player);
  // Its key makes a change a new element, which flashes.
  const state = friends.presence(player)?.online
    ? h("small", { key: flies, class: "news" }, ship(flies), `Flying the ${flies}`)
    : h("small", {}, "Offline");
  return row(
    player,
    state,
    iconButton("chat", "Message", () => openConversation(player)),
    iconButton("invite", "Invite to team", () => invite(player)),
    iconButton("block", "Block", () => friends.block(player)),
  );
}

function stranger(player: string): HTMLElement {
  switch (friends.state(player)) {
    case "outgoing":
      return row(
        player,
        h("small", {}, "Request sent"),
        button("Cancel", () => friends.cancel(player)),
      );
    case "blocked":
      return row(
        player,
        h("small", {}, "Blocked"),
        button("Unblock", () => friends.unblock(player)),
      );
    default:
      return row(
        player,
        false,
        button("Add friend", () => friends.request(player)),
      );
  }
}

function row(player: string, state: Child, ...actions: Child[]): HTMLElement {
  const about = h("div", {}, label(player), state);
  return h("li", { key: player, class: "person" }, avatar(player), about, ...actions);
}
