// Signing in from a device.

import { create, fromJsonString, toJsonString } from "@bufbuild/protobuf";
import { endpoint } from "./address.js";
import type { TokenSource } from "./core/credential.js";
import { randomText } from "./core/random.js";
import { fromWire, unavailable } from "./errors.js";
import { CredentialsSchema, ErrorReplySchema, LoginRequestSchema } from "./protocol.js";

const STORAGE_KEY = "tidings.deviceSecret";
const TOLERANT = { ignoreUnknownFields: true };

export interface DeviceLogin {
  game: string;
  /** Random, made once and kept on the device. See {@link deviceSecret}. */
  deviceSecret: string;
  /** A recovery code, which moves this device to the account that made it. */
  code?: string;
  /** With `code`: signs the account's other devices out for good. */
  removeOtherDevices?: boolean;
}

/** A token source that signs the device in, to a new account if it has none. */
export function deviceLogin(login: DeviceLogin): TokenSource {
  const request = create(LoginRequestSchema, { ...login });
  return async ({ url, signal }) => {
    const body = toJsonString(LoginRequestSchema, request);
    const reply = await fetch(endpoint(url, "http", "/v1/login"), { method: "POST", body, signal });
    const text = await reply.text();
    if (!reply.ok) throw refusal(reply.status, text);
    request.code = "";
    request.removeOtherDevices = false;
    return fromJsonString(CredentialsSchema, text, TOLERANT).token;
  };
}

/** The secret that is kept in a storage such as `localStorage`, made on first use. */
export function deviceSecret(storage: {
  getItem(key: string): string | null;
  setItem(key: string, value: string): void;
}): string {
  const secret = storage.getItem(STORAGE_KEY) ?? randomText();
  storage.setItem(STORAGE_KEY, secret);
  return secret;
}

function refusal(status: number, text: string): Error {
  try {
    const { error } = fromJsonString(ErrorReplySchema, text, TOLERANT);
    if (error) return fromWire(error);
  } catch {
    // A load balancer answered, not Tidings.
  }
  return unavailable(`signing in was answered with HTTP ${status}`);
}
