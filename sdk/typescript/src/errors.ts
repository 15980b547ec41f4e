import { Code } from "./protocol.js";

/** What the caller should do next. docs/protocol.md explains each. */
export type ErrorCode = keyof typeof Code;

export class TidingsError extends Error {
  override name = "TidingsError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    /** The least time to wait before trying again, if the server gave one. */
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }

  /** Whether the same request may succeed later, with no other change. */
  get retryable(): boolean {
    return ["UNAVAILABLE", "INTERNAL", "RATE_LIMITED"].includes(this.code);
  }
}

/** Why a post was not acknowledged. A repeat would be stamped anew, so the game decides. */
export class PostError extends TidingsError {
  override name = "PostError";

  constructor(
    cause: TidingsError,
    /** False if it was refused or never sent. */
    readonly maybeStored: boolean,
  ) {
    super(cause.code, cause.message, cause.retryAfterMs);
  }
}

export function fromWire(error: {
  code?: Code;
  message: string;
  retryAfterMs?: number;
}): TidingsError {
  const name = Code[error.code ?? Code.INTERNAL] as ErrorCode | undefined;
  return new TidingsError(name ?? "INTERNAL", error.message, error.retryAfterMs);
}

export function invalid(message: string): TidingsError {
  return new TidingsError("INVALID_ARGUMENT", message);
}

export function unavailable(message: string): TidingsError {
  return new TidingsError("UNAVAILABLE", message);
}

/** Anything that is not already ours counts as passing. */
export function explain(what: string, thrown: unknown): TidingsError {
  return thrown instanceof TidingsError ? thrown : unavailable(`${what}: ${messageOf(thrown)}`);
}

export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}
