using System;

namespace Tidings
{
    /// <summary>Delays between retries, jittered so that those who failed together do not return together.</summary>
    sealed class Backoff
    {
        readonly ClientOptions options;

        // Mono would seed it from the clock.
        readonly Random random = new Random(Guid.NewGuid().GetHashCode());

        int failures;

        public Backoff(ClientOptions options)
        {
            this.options = options;
        }

        public bool IsReset => failures == 0;

        public void Reset() => failures = 0;

        /// <summary>Between a quarter and the whole of a ceiling that doubles with each call.</summary>
        public TimeSpan NextDelay()
        {
            double ceiling = Math.Min(options.FirstBackoff.TotalSeconds * (1 << failures), options.LongestBackoff.TotalSeconds);
            failures = Math.Min(failures + 1, 20);
            return Share(ceiling, 0.25, 1);
        }

        public TimeSpan Share(double seconds, double least, double most) =>
            TimeSpan.FromSeconds(seconds * (least + (most - least) * random.NextDouble()));
    }
}
