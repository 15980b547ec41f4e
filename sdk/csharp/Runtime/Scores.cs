using System.Collections.Generic;

namespace Tidings
{
    public sealed class Counter
    {
        internal Counter(KeyView row)
        {
            Points = row.Number("points") ?? 0;
            Level = (int)(row.Number("level") ?? 0);
            Allowance = row.Number("allowance");
        }

        public long Points { get; }
        public int Level { get; }

        /// <summary>What is left of the daily limit. Null if there is none, or all of it is left.</summary>
        public long? Allowance { get; }
    }

    public sealed class BoardEntry
    {
        internal BoardEntry(long? rank, string player, long? score)
        {
            Rank = (int)(rank ?? 0);
            Player = player;
            Score = score ?? 0;
        }

        /// <summary>From 1, with no ties.</summary>
        public int Rank { get; }

        public string Player { get; }
        public long Score { get; }
    }

    public sealed class Ranking
    {
        internal Ranking(Json json)
        {
            Entries = json["entries"].Map(entry => new BoardEntry(entry["rank"].Number, entry["player"].Text, entry["score"].Number));
            Next = json["next"].Text;
            Previous = json["previous"].Text;
            Season = json["season"]["name"].Text;
            Players = (int)(json["season"]["players"].Number ?? 0);
            Closed = json["season"]["closed"].IsTrue;
        }

        /// <summary>Best first.</summary>
        public IReadOnlyList<BoardEntry> Entries { get; }

        /// <summary>The cursor toward worse ranks, or null at the end.</summary>
        public string Next { get; }

        /// <summary>The cursor toward better ranks, or null at the top.</summary>
        public string Previous { get; }

        /// <summary>The season's name. Players and Closed are the season's too.</summary>
        public string Season { get; }

        public int Players { get; }
        public bool Closed { get; }
    }
}
