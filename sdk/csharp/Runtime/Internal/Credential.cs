using System;
using System.Threading.Tasks;

namespace Tidings
{
    /// <summary>The token in hand, and when to get another.</summary>
    sealed class Credential
    {
        // Tokens refused in a row. At it, the client fails.
        const int Refusals = 3;

        // Keeps a source that hands out the same dying token from being asked ever faster.
        static readonly TimeSpan SoonestRenewal = TimeSpan.FromSeconds(0.25);

        readonly Tokens tokens;
        readonly ClientOptions options;
        readonly Backoff backoff;
        string token;

        // Whether the token in hand has yet to be shown to the server, and the command that showed it.
        bool isUnsent;
        int shownIn;

        Task<string> fetch;
        TimeSpan fetchDeadline;
        TimeSpan? renewAt;
        int refusals;

        public Credential(Tokens tokens, ClientOptions options)
        {
            this.tokens = tokens;
            this.options = options;
            backoff = new Backoff(options);
        }

        public bool IsDue(TimeSpan now) => renewAt <= now;

        /// <summary>A token is reused until its renewal is due, so that a restart spares the login service.</summary>
        public bool IsUsable(TimeSpan now) => token != null && !IsDue(now);

        /// <summary>Starts a fetch, or looks in on the one under way. Returns its error, if it has failed.</summary>
        public TidingsException Fetch(TimeSpan now)
        {
            if (fetch == null)
            {
                fetchDeadline = now + options.ConnectTimeout;
                fetch = CallSource();
            }
            if (!fetch.IsCompleted && now < fetchDeadline) return null;
            Task<string> done = fetch;
            fetch = null;
            if (done.Status == TaskStatus.RanToCompletion && done.Result != null)
            {
                token = done.Result;
                isUnsent = true;
                renewAt = null;
                return null;
            }
            renewAt = now + backoff.NextDelay();
            Exception cause = done.Exception?.InnerException;
            return cause as TidingsException ?? TidingsException.Unavailable("the token source failed: " + (cause?.Message ?? "it gave no token in time"));
        }

        public string Present(int id)
        {
            isUnsent = false;
            shownIn = id;
            return token;
        }

        /// <summary>A token that came while the connection was open, or null.</summary>
        public string Renewal(int id) => isUnsent ? Present(id) : null;

        public void Accepted(int id, Json reply, TimeSpan now)
        {
            if (id != shownIn) return;
            refusals = 0;
            backoff.Reset();
            TimeSpan wait = backoff.Share((reply["expiresInMs"].Number ?? 0) / 1000.0, 0.6, 0.8);
            if (tokens.IsRenewable) renewAt = now + (wait > SoonestRenewal ? wait : SoonestRenewal);
        }

        public void RenewalRefused(int id, TimeSpan now)
        {
            if (id != shownIn) return;
            token = null;
            renewAt = now + backoff.NextDelay();
        }

        /// <summary>The server closed the connection over its token. False if there is no hope of a better one.</summary>
        public bool ReplaceRefused()
        {
            if (!isUnsent) token = null;
            return tokens.IsRenewable && ++refusals < Refusals;
        }

        Task<string> CallSource()
        {
            try
            {
                return tokens.Fetch() ?? Task.FromResult<string>(null);
            }
            catch (Exception error)
            {
                return Task.FromException<string>(error);
            }
        }
    }
}
