// A request's HTTP form, from the `http` option of its method.

import { type DescMethod, getOption, type JsonObject } from "@bufbuild/protobuf";
import { invalid } from "../errors.js";
import { call } from "../generated/tidings/v1/options_pb.js";

export interface HttpRequest {
  verb: string;
  /** With the query. */
  path: string;
  body?: string;
}

/** Such as `GET /v1/wallets/{player}`. Empty if the method is served only over gRPC. */
export function routeOf(method: DescMethod): string {
  return getOption(method, call).http;
}

/** `fields` is the request in JSON, under the names that the `.proto` file has. */
export function toHttp(route: string, fields: JsonObject): HttpRequest {
  const [verb = "", pattern = ""] = route.split(" ");
  const rest = new Map(Object.entries(fields));
  const path = pattern.replace(/\{\*?(\w+)\}/g, (_, name: string) => {
    const value = rest.get(name);
    rest.delete(name);
    if (typeof value !== "string") throw invalid(`${name}: is missing or empty`);
    // A URL would resolve these, however they were escaped, and so make another call.
    if (value === "." || value === "..") throw invalid(`${name}: "${value}" cannot be in a URL`);
    return escape(name, value);
  });
  if (verb === "POST" || verb === "PUT") {
    return { verb, path, body: JSON.stringify(Object.fromEntries(rest)) };
  }
  const query = [...rest].map(([name, value]) => {
    return `${name}=${escape(name, typeof value === "string" ? value : JSON.stringify(value))}`;
  });
  return { verb, path: query.length === 0 ? path : `${path}?${query.join("&")}` };
}

function escape(name: string, text: string): string {
  if (/\p{Surrogate}/u.test(text)) throw invalid(`${name}: must be well-formed text`);
  return encodeURIComponent(text);
}
