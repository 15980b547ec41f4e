import type { Session } from "../core/session.js";

/** A notification, a personal promotion or an invitation. */
export interface Notice {
  key: string;
  /** The backend's own, or `promotion`, `teamInvitation` or `roomInvitation`. */
  kind: string;
  body?: string;
  /** Of an invitation: the group's id and name, and who sent it. */
  group?: string;
  name?: string;
  from?: string;
}

export class Inbox {
  constructor(private readonly session: Session) {}

  /** By key. */
  list(): Notice[] {
    const copy = this.session.own("inbox");
    const notices = copy?.keys().map((key) => {
      const fields = ["kind", "body", "group", "name", "from"];
      const [kind = "", body, group, name, from] = fields.map((field) => copy.value(key, field));
      return { key, kind, body, group, name, from };
    });
    return notices ?? [];
  }

  /** The body of each promotion that everyone in the game is offered, by id. */
  promotions(game: string): Map<string, string> {
    const cells = this.session.topic(`promotions:${game}`)?.cells() ?? [];
    const bodies = cells.filter(({ field }) => field === "body");
    return new Map(bodies.map(({ key, value = "" }) => [key.replace(/^promotion:/, ""), value]));
  }

  async dismiss(keys: string[]): Promise<void> {
    await this.session.ask({ case: "dismiss", value: { keys } }, "done");
  }
}
