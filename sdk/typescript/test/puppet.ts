// Drives the SDK for the shared scenarios. sdk/scenarios/README.md defines its input and output.

import { createInterface } from "node:readline";
import {
  type Cell,
  type ChatTarget,
  Client,
  deviceLogin,
  type DeviceLogin,
  type GroupOptions,
  PostError,
  TidingsError,
  TransactionStatus,
  type TopicCopy,
} from "../src/index.js";

interface Args extends GroupOptions {
  url: string;
  bare?: boolean;
  timed?: boolean;
  device?: string;
  token?: string;
  login?: DeviceLogin;
  events: Parameters<Client["post"]>[0];
  reads: Parameters<Client["readMany"]>[0];
  id?: string;
  body?: string;
  keys: string[];
  amount: number;
  ready: boolean;
  limit?: number;
  before?: string;
  to?: string;
}
type Names = "topic" | "action" | "other" | "group" | "room" | "key" | "text" | "player";
type AllArgs = Args & Record<Names | "counter" | "board", string>;

let client: Client | undefined;
let giveToken: ((token: string) => void) | undefined;
const counted = new Map<string, Promise<unknown>>();

for await (const line of createInterface({ input: process.stdin })) {
  const { id, call, args } = JSON.parse(line, (_, value: unknown) => value ?? undefined) as {
    id: number;
    call: string;
    args?: AllArgs;
  };
  const began = performance.now();
  perform(call, args ?? ({} as AllArgs)).then(
    (ok) => say({ id, ok, micros: Math.round((performance.now() - began) * 1000) }),
    (error: unknown) => {
      if (!(error instanceof TidingsError)) throw error;
      const maybeStored = error instanceof PostError ? error.maybeStored : undefined;
      say({ id, error: { code: error.code, message: error.message, maybeStored } });
    },
  );
}
client?.close();

async function perform(call: string, args: AllArgs): Promise<unknown> {
  if (call === "connect") return void (client = connect(args));
  if (!client) throw new Error(`${call} came before connect`);
  return await pick(calls(client, args), call);
}

function connect({ url, token, login, bare, device, timed }: Args): Client {
  const ask = () => {
    say({ event: "needToken" });
    return new Promise<string>((resolve) => (giveToken = resolve));
  };
  const options = { bare, device, firstBackoffMs: 20, longestBackoffMs: 200, batchMs: 50 };
  const client = new Client(url, token ?? (login ? deviceLogin(login) : ask), options);
  if (timed) return client;
  for (const event of ["connected", "changed", "hole", "stale", "fresh"] as const) {
    client.on(event, (fields) => say({ event, ...fields }));
  }
  for (const event of ["disconnected", "failed", "ended"] as const) {
    client.on(event, ({ reason, ...fields }) => say({ event, code: reason.code, ...fields }));
  }
  client.on("loaded", (copy) => say({ event: "loaded", ...describe(copy) }));
  return client;
}

function calls(client: Client, args: AllArgs) {
  const { topic, action, other, room, counter } = args;
  const { account, boards, chat, counters, friends, inbox } = client;
  return {
    token: () => giveToken?.(args.token ?? ""),
    close: () => client.close(),
    subscribe: () => client.subscribe(topic).then(() => null),
    unsubscribe: () => client.unsubscribe(topic),
    topic: () => {
      const copy = client.topic(topic);
      return copy && { ...describe(copy), fresh: client.isFresh(topic) };
    },
    read: () => client.read(args),
    post: () => client.post(args.events),
    readMany: () => client.readMany(args.reads),
    postWithId: () => client.postWithId(args.events, args.id),
    call: () => client.call(args.name ?? "", args.body, args.id),
    transact: async () => {
      const result = await client.transact(args);
      return { ...result, status: TransactionStatus[result.status] };
    },
    friend: () => friends[action.toLowerCase() as "request"](other),
    account: async () =>
      action === "REVOKE" ? account.revoke() : { code: await account.createRecoveryCode() },
    team: () => pick(groupCalls(client, "teams", args), action),
    room: () => pick(groupCalls(client, "rooms", args), action),
    chat: () => pick(chatCalls(client, args), action),
    dismiss: () => inbox.dismiss(args.keys),
    count: () => {
      const result = counters.add(counter, args.amount);
      counted.set(counter, result);
      // `flush` reports it.
      result.catch(() => undefined);
    },
    flush: () => Promise.all([counters.flush(), counted.get(counter)]).then(() => null),
    ranking: () => boards.read(args),
    history: () => chat.history(room, args),
    friends: () => friends.list(),
    presence: () => friends.presence(args.player),
    conversations: () => chat.conversations(),
    messages: () => chat.messages(room),
    myTeam: () => {
      const team = client.teams.mine();
      const members = team?.members.map(
        ({ player, role, ready }) => [player, { leader: role === "leader", ready }] as const,
      );
      return team && { ...team, members: new Map(members) };
    },
    inbox: () => inbox.list(),
    balances: () => client.wallet.balances(),
    counters: () => counters.list(),
    top: () => boards.top(args.board),
  };
}

function groupCalls(client: Client, kind: "teams" | "rooms", args: AllArgs) {
  const [groups, { group, other }] = [client[kind], args];
  return {
    CREATE: async () => ({ group: await groups.create(args) }),
    INVITE: () => groups.invite(group, other),
    JOIN: () => groups.join(group),
    LEAVE: () => groups.leave(group),
    KICK: () => groups.kick(group, other),
    DISBAND: () => groups.disband(group),
    SET_READY: () => client.teams.setReady(group, args.ready),
  };
}

function chatCalls({ chat }: Client, { to, room, key, text }: AllArgs) {
  const target: ChatTarget = to ? { to } : { room };
  return {
    SEND: async () => {
      const sent = await chat.send(target, text);
      return { group: sent.room, key: sent.key };
    },
    EDIT: () => chat.edit(target, key, text),
    DELETE: () => chat.delete(target, key),
    MARK_READ: () => chat.markRead(target, key),
    OPEN: async () => ({ group: await chat.open(to ?? "") }),
  };
}

function pick(choices: Record<string, () => unknown>, name: string): unknown {
  const chosen = choices[name];
  if (!chosen) throw new Error(`unknown call or action: ${name}`);
  return chosen();
}

function describe(copy: TopicCopy) {
  const values = (cells: Cell[]) => new Map(cells.map(({ field, value }) => [field, value]));
  const cells = new Map(copy.keys().map((key) => [key, values(copy.fields(key))]));
  return { topic: copy.topic, cells, windowStart: copy.windowStart };
}

function say(message: object): void {
  const plain = (_: string, value: unknown): unknown => {
    if (value instanceof Map) return Object.fromEntries(value);
    return typeof value === "bigint" ? String(value) : (value ?? null);
  };
  console.log(JSON.stringify(message, plain));
}
