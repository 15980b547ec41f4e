// Drives the backend client for the benchmark. Its lines are a puppet's, and a call is an HTTP route.

import { createInterface } from "node:readline";
import { type DescService, fromJson, isMessage, type JsonValue, toJson } from "@bufbuild/protobuf";
import { Backend } from "../src/backend.js";
import { routeOf } from "../src/backend/route.js";
import { messageOf } from "../src/errors.js";
import { Backend as Topics } from "../src/generated/tidings/v1/backend_pb.js";
import { Changes } from "../src/generated/tidings/v1/changes_pb.js";
import { Grants } from "../src/generated/tidings/v1/grants_pb.js";
import { Wallets } from "../src/generated/tidings/v1/wallets_pb.js";
import { Boards, Counters, Social, Transactions } from "../src/protocol.js";

const backend = new Backend(process.argv[2] ?? "", process.env.TIDINGS_API_KEY ?? "");
const services = [Topics, Transactions, Wallets, Counters, Boards, Social, Grants, Changes];
const routes = new Map(
  services.flatMap((service: DescService) => {
    const calls = backend.service(service);
    return service.methods.map((method) => [routeOf(method), { method, calls }] as const);
  }),
);

for await (const line of createInterface({ input: process.stdin })) {
  const { id, call, args } = JSON.parse(line) as { id: number; call: string; args: JsonValue };
  const reply = await perform(call, args).catch((error: unknown) => ({ error: messageOf(error) }));
  console.log(JSON.stringify({ id, ...reply }));
}

async function perform(route: string, args: JsonValue) {
  const found = routes.get(route);
  const send = found?.calls[found.method.localName];
  if (!found || !send) throw new Error(`unknown route: ${route}`);
  const { input, output } = found.method;
  const request = plain(fromJson(input, args)) as Record<string, unknown>;
  const began = performance.now();
  const reply: unknown = await send(request);
  const micros = Math.round((performance.now() - began) * 1000);
  return { micros, ok: isMessage(reply, output) ? toJson(output, reply) : reply };
}

/** As a caller would write it. The client checks such an object, and trusts a message. */
function plain(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(plain);
  if (!isMessage(value)) return value;
  const fields = Object.entries(value).filter(([name]) => name !== "$typeName");
  return Object.fromEntries(fields.map(([name, field]) => [name, plain(field)]));
}
