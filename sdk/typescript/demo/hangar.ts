// Buying a ship, which the demo's backend does, and flying it, which friends see.

import { h, show } from "./dom.js";
import { callBackend, client, me, setup, shipOf } from "./game.js";
import { button, ship } from "./parts.js";

export function drawHangar(): void {
  show("gold", `${BigInt(client.wallet.balance("gold") ?? 0).toLocaleString()} gold`);
  show("ships", ...setup.ships.map(berth));
}

function berth({ name, price }: { name: string; price: number }): HTMLElement {
  const isFlown = shipOf(me()) === name;
  const isOwned = price === 0 || client.wallet.balance(name) !== undefined;
  const action = isFlown
    ? h("button", { disabled: true }, "Flying")
    : isOwned
      ? button("Fly", () => fly(name))
      : button(`${price} gold`, () => buy(name), "price");
  return h(
    "li",
    { key: name, class: isFlown ? "flown" : "" },
    ship(name),
    h("b", {}, name),
    action,
  );
}

/** A double click is one order, and is charged once. */
async function buy(name: string): Promise<void> {
  if (client.wallet.balance(name) !== undefined) return;
  const wallet = client.own("wallet")?.cell("gold", "balance");
  await callBackend("buy", { id: `${name}-${String(wallet?.ts)}`, ship: name });
  await fly(name);
}

function fly(name: string): Promise<void> {
  return client.post([{ topic: `player:${me()}`, key: "loadout", field: "ship", value: name }]);
}
