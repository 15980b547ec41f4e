using System.Collections.Generic;

namespace Tidings
{
    /// <summary>The order of UTF-8 bytes, which differs from ordinal order above U+D7FF. Null comes first.</summary>
    sealed class ByteOrder : IComparer<string>
    {
        public static readonly ByteOrder Instance = new ByteOrder();

        public int Compare(string x, string y)
        {
            if (x == null || y == null) return string.CompareOrdinal(x, y);
            for (int at = 0; at < x.Length && at < y.Length; at++)
            {
                if (x[at] != y[at]) return Rank(x[at]) - Rank(y[at]);
            }
            return x.Length - y.Length;
        }

        static int Rank(char unit) => char.IsSurrogate(unit) ? unit + 0x10000 : unit;
    }
}
