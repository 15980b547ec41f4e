// Messages in rooms and direct conversations. Those by blocked players are left out.

import type { MessageInitShape } from "@bufbuild/protobuf";
import { randomText } from "../core/random.js";
import type { Session } from "../core/session.js";
import { type Cell, ChatCommand_Action as Action, type ChatCommandSchema } from "../protocol.js";

/** A room, or the other player of a direct conversation. */
export type ChatTarget = { room: string } | { to: string };

export interface Conversation {
  room: string;
  /** The other player, if it is direct. */
  with?: string;
  /** The key of the last message that the player has read. */
  read?: string;
}

export interface Message {
  key: string;
  /** Empty if a backend sent it. */
  author: string;
  text: string;
  sentAt: Date;
  edited: boolean;
}

export class Chat {
  constructor(private readonly session: Session) {}

  /** The player's rooms and direct conversations, by room. */
  conversations(): Conversation[] {
    const account = this.session.own("account");
    const isChat = (key: string) => key.startsWith("chat:") && account?.cell(key, "role");
    return (account?.keys() ?? []).filter(isChat).map((key) => ({
      room: key.slice("chat:".length),
      with: account?.value(key, "with"),
      read: account?.value(key, "read"),
    }));
  }

  /** The room's latest messages, oldest first. There are none until the blocks are known. */
  messages(room: string): Message[] {
    if (!this.session.options.bare && !this.session.own("friends")) return [];
    return this.#visible(this.session.topic(`chat:${room}`)?.cells() ?? []);
  }

  /** Reads messages from the server, newest first. `next` is the `before` of the next page. */
  async history(
    room: string,
    { before = "", limit = 50 } = {},
  ): Promise<{ messages: Message[]; next?: string }> {
    const { session } = this;
    const player = await session.ready();
    if (!session.options.bare && !session.own("friends")) {
      await session.subscribe(`friends:${player}`);
    }
    const request = { topic: `chat:${room}`, descending: true, startAfter: before, limit };
    const { cells, next } = await session.read(request);
    if (next === undefined) return { messages: this.#visible(cells) };
    // A page that is full in bytes can end inside a message. Its `author` comes last.
    const whole = cells.slice(0, cells.findLastIndex(({ field }) => field === "author") + 1);
    return { messages: this.#visible(whole), next: (whole.at(-1) ?? cells.at(-1))?.key };
  }

  /** To send again after a failed call and appear once, give both calls the same `id`. */
  async send(target: ChatTarget, text: string, id = randomText()) {
    const { group, key } = await this.#do({ action: Action.SEND, ...target, text, id });
    return { room: group, key };
  }

  async edit(target: ChatTarget, key: string, text: string): Promise<void> {
    await this.#do({ action: Action.EDIT, ...target, key, text });
  }

  async delete(target: ChatTarget, key: string): Promise<void> {
    await this.#do({ action: Action.DELETE, ...target, key });
  }

  async markRead(target: ChatTarget, key: string): Promise<void> {
    await this.#do({ action: Action.MARK_READ, ...target, key });
  }

  /** Shows the direct conversation with a player, and gives its room. */
  async open(player: string): Promise<string> {
    return (await this.#do({ action: Action.OPEN, to: player })).group;
  }

  #do(value: MessageInitShape<typeof ChatCommandSchema>) {
    return this.session.ask({ case: "chat", value }, "done");
  }

  #visible(cells: Cell[]): Message[] {
    const messages = new Map<string, Message>();
    for (const { key, field, value = "" } of cells) {
      const message = messages.get(key) ?? blank(key);
      messages.set(key, message);
      if (field === "author" || field === "text") message[field] = value;
      if (field === "editedAt") message.edited = true;
    }
    const friends = this.session.own("friends");
    return [...messages.values()].filter(
      ({ author }) => friends?.value(author, "state") !== "blocked",
    );
  }
}

/** A key begins with the microseconds since 1970. */
function blank(key: string): Message {
  const sentAt = new Date(parseInt(key.slice(0, 16), 10) / 1000);
  return { key, author: "", text: "", sentAt, edited: false };
}
