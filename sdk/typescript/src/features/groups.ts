// Teams and chat rooms.

import type { MessageInitShape } from "@bufbuild/protobuf";
import type { TopicCopy } from "../core/copy.js";
import { randomText } from "../core/random.js";
import type { Session } from "../core/session.js";
import { GroupCommand_Action as Action, type GroupCommandSchema, Role } from "../protocol.js";

export type MemberRole = "member" | "moderator" | "leader";

export interface GroupOptions {
  name?: string;
  /** The most members. */
  size?: number;
  /** Anyone who knows the id may join. */
  open?: boolean;
}

export interface Group extends Required<GroupOptions> {
  id: string;
  members: Member[];
}

export interface Member {
  player: string;
  role: MemberRole;
  /** Teams only. */
  ready: boolean;
}

const ROLES = { member: Role.MEMBER, moderator: Role.MODERATOR, leader: Role.LEADER };

export abstract class Groups {
  protected abstract readonly kind: "team" | "room";

  constructor(protected readonly session: Session) {}

  /** Gives the id of the new group, which the player leads. */
  async create({ name, size, open }: GroupOptions = {}): Promise<string> {
    const value = { action: Action.CREATE, id: randomText(), name, size, open };
    return (await this.session.ask({ case: this.kind, value }, "done")).group;
  }

  invite(group: string, player: string): Promise<void> {
    return this.do({ action: Action.INVITE, group, other: player });
  }

  join(group: string): Promise<void> {
    return this.do({ action: Action.JOIN, group });
  }

  /** Also declines an invitation, and hides a direct conversation. */
  leave(group: string): Promise<void> {
    return this.do({ action: Action.LEAVE, group });
  }

  kick(group: string, player: string): Promise<void> {
    return this.do({ action: Action.KICK, group, other: player });
  }

  /** Giving `leader` hands the lead over. */
  setRole(group: string, player: string, role: MemberRole): Promise<void> {
    return this.do({ action: Action.SET_ROLE, group, other: player, role: ROLES[role] });
  }

  disband(group: string): Promise<void> {
    return this.do({ action: Action.DISBAND, group });
  }

  protected async do(value: MessageInitShape<typeof GroupCommandSchema>): Promise<void> {
    await this.session.ask({ case: this.kind, value }, "done");
  }
}

export class Teams extends Groups {
  protected readonly kind = "team";

  /** The player's team in this game. Of their teams in all games, the server follows only that. */
  mine(): Group | undefined {
    const topics = this.session.own("account")?.keys() ?? [];
    const teams = topics.filter((topic) => topic.startsWith("team:"));
    return teams.map((topic) => readGroup(this.session.topic(topic))).find(Boolean);
  }

  setReady(group: string, ready: boolean): Promise<void> {
    return this.do({ action: Action.SET_READY, group, ready });
  }
}

export class Rooms extends Groups {
  protected readonly kind = "room";

  /** A room and its members. Subscribe to `members:ID` to have them. */
  get(room: string): Group | undefined {
    return readGroup(this.session.topic(`members:${room}`));
  }

  /** Zero seconds ends a mute. */
  async mute(room: string, player: string, seconds: number): Promise<void> {
    const duration = { seconds: BigInt(Math.ceil(seconds)) };
    await this.do({ action: Action.MUTE, group: room, other: player, duration });
  }
}

function readGroup(copy: TopicCopy | undefined): Group | undefined {
  if (!copy?.cell("info", "size")) return undefined;
  const members = copy.keys().filter((key) => key.startsWith("member:"));
  return {
    id: afterPrefix(copy.topic),
    name: copy.value("info", "name") ?? "",
    size: Number(copy.value("info", "size")),
    open: copy.value("info", "open") === "true",
    members: members.map((key) => ({
      player: afterPrefix(key),
      role: copy.value(key, "role") as MemberRole,
      ready: copy.value(key, "ready") === "true",
    })),
  };
}

function afterPrefix(name: string): string {
  return name.slice(name.indexOf(":") + 1);
}
