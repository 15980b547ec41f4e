import type { Session } from "../core/session.js";
import { FriendCommand_Action as Action } from "../protocol.js";

export type FriendState = "outgoing" | "incoming" | "friend" | "blocked";

export interface Presence {
  online: boolean;
  /** The player's devices in each game that they are in. */
  games: Map<string, string[]>;
  /** While they are offline: when they left, in microseconds since 1970. */
  lastSeen?: bigint;
}

export class Friends {
  constructor(private readonly session: Session) {}

  state(player: string): FriendState | undefined {
    return this.session.own("friends")?.value(player, "state") as FriendState | undefined;
  }

  /** Friends, requests and blocks, by player. */
  list(): Map<string, FriendState> {
    const cells = this.session.own("friends")?.cells() ?? [];
    const states = cells.filter(({ field }) => field === "state");
    return new Map(states.map(({ key, value }) => [key, value as FriendState]));
  }

  /** Known of the player, their friends and their teammates. */
  presence(player: string): Presence | undefined {
    const copy = this.session.topic(`player:${player}`);
    if (!copy) return undefined;
    const games = copy.fields("status").filter(({ field }) => field.startsWith("game:"));
    const lastSeen = copy.value("status", "lastSeen") ?? "";
    return {
      online: copy.value("status", "online") === "true",
      games: new Map(games.map(({ field, value = "" }) => [field.slice(5), value.split(",")])),
      lastSeen: /^\d+$/.test(lastSeen) ? BigInt(lastSeen) : undefined,
    };
  }

  /** It accepts, if the other has already asked. */
  request(player: string): Promise<void> {
    return this.#do(Action.REQUEST, player);
  }

  accept(player: string): Promise<void> {
    return this.#do(Action.ACCEPT, player);
  }

  decline(player: string): Promise<void> {
    return this.#do(Action.DECLINE, player);
  }

  cancel(player: string): Promise<void> {
    return this.#do(Action.CANCEL, player);
  }

  remove(player: string): Promise<void> {
    return this.#do(Action.REMOVE, player);
  }

  block(player: string): Promise<void> {
    return this.#do(Action.BLOCK, player);
  }

  unblock(player: string): Promise<void> {
    return this.#do(Action.UNBLOCK, player);
  }

  async #do(action: Action, other: string): Promise<void> {
    await this.session.ask({ case: "friend", value: { action, other } }, "done");
  }
}
