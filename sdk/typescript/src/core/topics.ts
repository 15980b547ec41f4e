// The topics that a client follows, and where each stands with the server.

import { fromWire, invalid, TidingsError } from "../errors.js";
import type { Following, Resumed, ServerFrame, Unsubscribed } from "../protocol.js";
import type { TopicCopy } from "./copy.js";
import type { Events } from "./events.js";
import type { Backoff } from "./random.js";
import { confirmed, type Held, pack, worthResuming } from "./resume.js";
import { Timer } from "./timer.js";
import { Topic } from "./topic.js";
import type { Command } from "./wire.js";

export class Topics {
  readonly #topics = new Map<string, Topic>();
  /** The topic of each `subscribe` whose reply still matters. */
  readonly #asked = new Map<number, Topic>();
  /** Refused for a passing reason, and due again when the timer fires. */
  readonly #toRetry = new Set<Topic>();
  readonly #retry = new Timer();
  /** Gives the command's id. Set while there is a connection. */
  #send: ((command: Command) => number) | undefined;
  #followId: number | undefined;
  /** The `resume` whose reply is awaited, and whether `follow` is to go after that. */
  #resuming: { id: number; held: Held[]; isDeferred: boolean } | undefined;

  constructor(
    private readonly events: Events,
    private readonly backoff: Backoff,
  ) {}

  /** Whether the next connection should hold its automatic subscriptions back for `follow`. */
  get canResume(): boolean {
    return [...this.#topics.values()].some((topic) => topic.isAutomatic);
  }

  get(name: string): Topic | undefined {
    return this.#topics.get(name);
  }

  askedIn(id: number): string | undefined {
    return this.#asked.get(id)?.name;
  }

  subscribe(name: string): Promise<TopicCopy> {
    const topic = this.#entry(name);
    if (!topic.isAskedFor) {
      topic.isAskedFor = true;
      this.#ask(topic);
    }
    return topic.loaded();
  }

  unsubscribe(name: string): void {
    const topic = this.#topics.get(name);
    if (!topic) return;
    this.#remove(topic, invalid("unsubscribed before the topic was loaded"));
    if (topic.isKnownToServer) this.#send?.({ case: "unsubscribe", value: { topic: name } });
  }

  open(send: (command: Command) => number, isDeferred: boolean): void {
    this.#send = send;
    const held = worthResuming(this.#topics.values());
    if (held.length > 0) this.#resuming = { id: send(pack(held)), held, isDeferred };
    for (const topic of this.#topics.values()) {
      if (this.#resuming && topic.copy) {
        topic.isKnownToServer = true;
        topic.moveTo({ is: "resuming" });
      } else if (topic.isAskedFor) {
        this.#ask(topic);
      }
    }
    if (isDeferred && !this.#resuming) this.#follow();
  }

  receive({ id, body }: ServerFrame): void {
    switch (body.case) {
      case "snapshot":
        this.get(body.value.topic)?.takeSnapshot(body.value);
        break;
      case "update": {
        const topic = this.get(body.value.topic);
        if (topic && !topic.takeUpdate(body.value)) this.#ask(topic);
        break;
      }
      case "stale":
      case "fresh":
        this.get(body.value.topic)?.setStaleOnServer(body.case === "stale");
        break;
      case "subscribed":
        this.#asked.get(id)?.begin(body.value.catchUp);
        if (this.#asked.delete(id) && this.#toRetry.size === 0) this.backoff.reset();
        break;
      case "resumed":
        this.#resumed(id, body.value);
        break;
      case "following":
        this.#following(body.value);
        break;
      case "followed":
        this.#drop(body.value.dropped.flatMap((name) => this.get(name) ?? []));
        break;
      case "unsubscribed":
        this.#unsubscribed(id, body.value);
        break;
      case "error":
        this.#refused(id, fromWire(body.value));
    }
  }

  connectionLost(): void {
    this.#forgetConnection();
    for (const topic of this.#topics.values()) {
      topic.isKnownToServer = false;
      topic.moveTo({ is: topic.isAskedFor ? "unsent" : "offered" });
    }
  }

  failAll(reason: TidingsError): void {
    this.#forgetConnection();
    for (const topic of this.#topics.values()) this.#remove(topic, reason);
  }

  #entry(name: string): Topic {
    const topic = this.#topics.get(name) ?? new Topic(name, this.events);
    this.#topics.set(name, topic);
    return topic;
  }

  #ask(topic: Topic): void {
    if (!this.#send) return;
    this.#forgetRequest(topic);
    const id = this.#send({ case: "subscribe", value: topic.resumption });
    this.#asked.set(id, topic);
    topic.isKnownToServer = true;
    topic.moveTo({ is: "asked", id });
  }

  /** Without a reply, as after an error, every topic goes the long way. */
  #resumed(id: number, reply?: Resumed): void {
    if (id !== this.#resuming?.id) return;
    const { held, isDeferred } = this.#resuming;
    this.#resuming = undefined;
    const resumed = new Set(reply && confirmed(held, reply));
    for (const copy of held) {
      const topic = this.get(copy.name);
      if (topic?.step.is !== "resuming") continue;
      if (resumed.has(copy)) topic.begin(0);
      else if (topic.isAskedFor) this.#ask(topic);
      else topic.moveTo({ is: "offered" });
    }
    if (isDeferred) this.#follow();
  }

  #offered(): Topic[] {
    return [...this.#topics.values()].filter((topic) => topic.step.is === "offered");
  }

  #follow(): void {
    for (const topic of this.#offered()) topic.isKnownToServer = true;
    const topics = this.#offered().map((topic) => topic.resumption);
    this.#followId = this.#send?.({ case: "follow", value: { topics } });
  }

  #following({ topic: name, catchUp }: Following): void {
    const topic = this.#entry(name);
    topic.isAutomatic = topic.isKnownToServer = true;
    if (topic.step.is !== "asked" && topic.step.is !== "resuming") topic.begin(catchUp);
  }

  #drop(topics: Topic[]): void {
    for (const topic of topics.filter(({ step }) => step.is === "offered")) {
      this.#end(topic, new TidingsError("NOT_FOUND", "the topic no longer concerns the player"));
    }
  }

  #unsubscribed(id: number, { topic: name, code, reason }: Unsubscribed): void {
    const topic = this.get(name);
    if (id !== 0) {
      // The server may have begun to follow the topic while `unsubscribe` was on its way.
      if (topic?.isAskedFor === false) this.#end(topic, invalid("the game unsubscribed"));
    } else if (topic?.step.is === "following" || topic?.step.is === "offered") {
      this.#retryOrEnd(topic, fromWire({ code, message: reason }));
    } else if (!topic && fromWire({ code, message: reason }).retryable) {
      // An automatic subscription could not begin, and the server will not try again.
      const unbegun = this.#entry(name);
      unbegun.isAutomatic = true;
      this.#retryOrEnd(unbegun, fromWire({ code, message: reason }));
    }
  }

  #refused(id: number, reason: TidingsError): void {
    this.#resumed(id);
    const topic = this.#asked.get(id);
    if (topic) {
      this.#retryOrEnd(topic, reason);
    } else if (id === this.#followId && this.#offered().length > 0) {
      // They were too many to resume, so they start afresh.
      this.#drop(this.#offered());
      this.#follow();
    }
  }

  #retryOrEnd(topic: Topic, reason: TidingsError): void {
    if (!reason.retryable && reason.code !== "TOKEN_EXPIRED") {
      this.#end(topic, reason);
      return;
    }
    this.#forgetRequest(topic);
    this.#toRetry.add(topic);
    topic.moveTo({ is: "unsent" });
    if (this.#retry.isSet) return;
    this.#retry.set(reason.retryAfterMs + this.backoff.nextDelay(), () => {
      for (const due of this.#toRetry) this.#ask(due);
      this.events.deliver();
    });
  }

  #end(topic: Topic, reason: TidingsError): void {
    // A caller who gets the reason needs no event, unless one has already named the topic.
    const isTold = this.#remove(topic, reason) && !topic.isShownStale;
    if (!isTold) this.events.push("ended", { topic: topic.name, reason });
  }

  #remove(topic: Topic, reason: TidingsError): boolean {
    this.#topics.delete(topic.name);
    this.#forgetRequest(topic);
    return topic.reject(reason);
  }

  #forgetRequest(topic: Topic): void {
    this.#toRetry.delete(topic);
    if (topic.step.is === "asked") this.#asked.delete(topic.step.id);
  }

  #forgetConnection(): void {
    this.#send = this.#resuming = undefined;
    this.#asked.clear();
    this.#toRetry.clear();
    this.#retry.clear();
  }
}
