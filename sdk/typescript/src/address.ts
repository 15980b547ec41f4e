import { invalid } from "./errors.js";

/** An endpoint of the client port, below any path that a load balancer adds. */
export function endpoint(url: string, scheme: "http" | "ws", path: string): URL {
  const parts = /^(?:ws|http)(s?:\/\/[^@?#]+?)(?:\/v1\/ws)?\/?$/.exec(url);
  try {
    return new URL(scheme + (parts?.[1] ?? "") + path);
  } catch {
    throw invalid("url: must look like ws://HOST:PORT or wss://HOST");
  }
}
