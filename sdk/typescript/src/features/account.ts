import type { Session } from "../core/session.js";
import { AccountCommand_Action as Action } from "../protocol.js";

export class Account {
  constructor(private readonly session: Session) {}

  /** A one-time code with which another device joins this account. It replaces any earlier one. */
  async createRecoveryCode(): Promise<string> {
    const value = { action: Action.CREATE_CODE };
    return (await this.session.ask({ case: "account", value }, "done")).code;
  }

  /** Ends every token but this client's own. */
  async revoke({ removeDevices = false } = {}): Promise<void> {
    const value = { action: Action.REVOKE, removeDevices };
    await this.session.ask({ case: "account", value }, "done");
  }
}
