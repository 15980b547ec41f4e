// The player's team, and invitations to others.

import type { Group, Member, Notice } from "../src/index.js";
import { h, show } from "./dom.js";
import { client, me, nameOf, shipOf } from "./game.js";
import { button, label, ship } from "./parts.js";

const SEATS = 4;
const { teams } = client;

export async function invite(player: string): Promise<void> {
  await teams.invite(teams.mine()?.id ?? (await teams.create({ size: SEATS })), player);
}

export function drawTeam(): void {
  const team = teams.mine();
  const members = team?.members.toSorted((a, b) => a.role.localeCompare(b.role)) ?? [];
  const seats = Array.from({ length: SEATS }, (_, index) => seat(members[index]));
  const invitation = client.inbox.list().find(({ kind }) => kind === "teamInvitation");
  show("team", h("ul", {}, ...seats), invitation ? offer(invitation, team) : controls(team));
}

function seat(member: Member | undefined): HTMLElement {
  if (!member) return h("li", { class: "seat empty" }, "Open seat");
  const { player, ready, role } = member;
  const state = (role === "leader" ? "Leader · " : "") + (ready ? "Ready" : "Waiting");
  return h(
    "li",
    { key: player, class: ready ? "seat ready" : "seat" },
    ship(shipOf(player)),
    label(player),
    h("small", {}, state),
  );
}

function controls(team: Group | undefined): HTMLElement {
  if (!team) {
    const create = button("Create a team", () => teams.create({ size: SEATS }), "primary");
    return h("footer", {}, h("small", {}, "Or press the flag beside a friend."), create);
  }
  const isReady = team.members.some(({ player, ready }) => player === me() && ready);
  const readyCount = team.members.filter(({ ready }) => ready).length;
  return h(
    "footer",
    {},
    h("small", {}, `${readyCount} of ${team.members.length} ready. A friend's flag invites them.`),
    button("Leave", () => teams.leave(team.id)),
    button(isReady ? "Not ready" : "Ready", () => teams.setReady(team.id, !isReady), "primary"),
  );
}

function offer({ group = "", from = "" }: Notice, team: Group | undefined): HTMLElement {
  const join = async () => {
    if (team) await teams.leave(team.id);
    await teams.join(group);
  };
  return h(
    "footer",
    {},
    h("small", { class: "asks" }, `${nameOf(from)} invites you to their team.`),
    button("Decline", () => teams.leave(group)),
    button("Join", join, "primary"),
  );
}
