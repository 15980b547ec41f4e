import { Session } from "./core/session.js";
import { Account } from "./features/account.js";
import { Boards } from "./features/boards.js";
import { Chat } from "./features/chat.js";
import { Counters } from "./features/counters.js";
import { Friends } from "./features/friends.js";
import { Rooms, Teams } from "./features/groups.js";
import { Inbox } from "./features/inbox.js";
import { Wallet } from "./features/wallet.js";

/**
 * One player's connection. It starts connecting at once, then reconnects, resumes and renews its
 * token by itself, until `close` or a `failed` event.
 *
 * The features' commands are safe to repeat, so the next connection sends them again. Their other
 * methods answer from the local copies, and are empty until those are loaded.
 */
export class Client extends Session {
  readonly account = new Account(this);
  readonly friends = new Friends(this);
  readonly chat = new Chat(this);
  readonly rooms = new Rooms(this);
  readonly teams = new Teams(this);
  readonly inbox = new Inbox(this);
  readonly wallet = new Wallet(this);
  readonly counters = new Counters(this);
  readonly boards = new Boards(this);
}
