import type { Session } from "../core/session.js";

/** Only backends change a wallet. Amounts are exact decimals, as text. */
export class Wallet {
  constructor(private readonly session: Session) {}

  balance(currency: string): string | undefined {
    return this.session.own("wallet")?.value(currency, "balance");
  }

  /** By currency. */
  balances(): Map<string, string> {
    const cells = this.session.own("wallet")?.cells() ?? [];
    const balances = cells.filter(({ field }) => field === "balance");
    return new Map(balances.map(({ key, value = "" }) => [key, value]));
  }
}
