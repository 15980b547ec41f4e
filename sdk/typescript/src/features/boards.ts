import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Session } from "../core/session.js";
import type { Ranking, RankingRequestSchema } from "../protocol.js";

export interface Standing {
  rank: number;
  player: string;
  score: bigint;
}

export class Boards {
  constructor(private readonly session: Session) {}

  /** The best players, best first. Subscribe to `board:NAME` to have them. */
  top(board: string): Standing[] {
    const copy = this.session.topic(`board:${board}`);
    const standings = copy?.keys().map((player) => ({
      rank: Number(copy.value(player, "rank")),
      player,
      score: BigInt(copy.value(player, "score") ?? 0),
    }));
    return standings?.sort((a, b) => a.rank - b.rank) ?? [];
  }

  /** Reads any page of a board, such as the one `around` a player. */
  read(request: MessageInitShape<typeof RankingRequestSchema>): Promise<Ranking> {
    return this.session.ask({ case: "readBoard", value: request }, "ranking");
  }
}
