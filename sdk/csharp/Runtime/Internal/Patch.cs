using System;
using System.Collections.Generic;
using System.Globalization;
using System.Linq;

namespace Tidings
{
    /// <summary>Snapshots that leave out the parts of a topic that the copy already has.</summary>
    static class Patch
    {
        const int CellOverheadBytes = 64, PartBytes = 1024, MostParts = 4096;

        // A smaller copy is cheap to send whole.
        const int FewestParts = 8;

        const byte EndOfText = 0xff;

        /// <summary>What goes with the version of a copy. Null for a small one.</summary>
        public static string[] Digests(IEnumerable<Cell> cells)
        {
            long bytes = cells.Sum(cell => (long)CellOverheadBytes + cell.Key.Length + cell.Field.Length + cell.Value.Length);
            long parts = Math.Min(bytes / PartBytes, MostParts);
            if (parts < FewestParts) return null;
            var sums = new ulong[parts];
            foreach (Cell cell in cells)
            {
                ulong name = HashName(cell);
                ulong hash = Add(Add(Add(name, cell.Ts), cell.ExpiresAt ?? 0), cell.Value);
                unchecked { sums[PartOf(name, parts)] += hash * hash; }
            }
            return Array.ConvertAll(sums, sum => sum.ToString(CultureInfo.InvariantCulture));
        }

        /// <summary>The cells of a copy that a snapshot does not replace. None unless it is a patch.</summary>
        public static IEnumerable<Cell> Kept(IEnumerable<Cell> cells, Json snapshot)
        {
            long parts = snapshot["patch"]["parts"].Number ?? 0;
            var changed = new HashSet<long?>(snapshot["patch"]["changed"].Map(part => part.Number));
            return parts > 0 ? cells.Where(cell => !changed.Contains(PartOf(HashName(cell), parts))) : Enumerable.Empty<Cell>();
        }

        static long PartOf(ulong name, long parts) => (long)(name & uint.MaxValue) % parts;

        static ulong HashName(Cell cell) => Add(Add(Fnv.Start, cell.Key), cell.Field);

        static ulong Add(ulong hash, long number) => Add(hash, number.ToString(CultureInfo.InvariantCulture));

        static ulong Add(ulong hash, string text) => Fnv.Add(Fnv.Add(hash, text), EndOfText);
    }
}
