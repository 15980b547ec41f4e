using System.Text;

namespace Tidings
{
    /// <summary>The 64-bit FNV-1a hash.</summary>
    static class Fnv
    {
        public const ulong Start = 0xcbf29ce484222325;

        public static ulong Add(ulong hash, byte next) => unchecked((hash ^ next) * 0x100000001b3);

        public static ulong Add(ulong hash, string text)
        {
            foreach (byte next in Encoding.UTF8.GetBytes(text)) hash = Add(hash, next);
            return hash;
        }
    }
}
