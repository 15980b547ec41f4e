using System;
using System.Threading.Tasks;

namespace Tidings
{
    /// <summary>Where a client's tokens come from.</summary>
    public sealed class Tokens
    {
        Tokens(Func<Task<string>> fetch, bool isRenewable)
        {
            Fetch = fetch;
            IsRenewable = isRenewable;
        }

        internal Func<Task<string>> Fetch { get; }
        internal bool IsRenewable { get; }

        /// <summary>One token. When it runs out, the client fails.</summary>
        public static Tokens Fixed(string token) => new Tokens(() => Task.FromResult(token), false);

        /// <summary>
        /// Calls <paramref name="fetch"/> inside Update: at the start, before each token runs out, and
        /// after one is refused. When it throws it is called again after a backoff, unless that is a
        /// TidingsException that waiting cannot cure, which ends the client.
        /// </summary>
        public static Tokens From(Func<Task<string>> fetch) => new Tokens(fetch, true);
    }
}
