using System;
using System.Collections.Generic;
using System.Threading.Tasks;

namespace Tidings
{
    /// <summary>Adds up a player's clicks, and sends them one batch at a time.</summary>
    public sealed class BatchedCounter
    {
        readonly TidingsClient client;
        readonly string name;

        // Flushes that wait for what is unsent, and those that wait only for the batch.
        readonly List<Reply<bool>> waiting = new List<Reply<bool>>(), answering = new List<Reply<bool>>();

        long unsent;

        // Kept unchanged until it is answered, so that a repeat counts once.
        Json batch;

        bool isSending;
        TimeSpan? dueAt;

        // Why a batch was dropped, until Flush tells the game.
        TidingsException refusal;

        internal BatchedCounter(TidingsClient client, string name)
        {
            this.client = client;
            this.name = name;
        }

        /// <summary>The least time between two batches.</summary>
        public TimeSpan Interval { get; set; } = TimeSpan.FromSeconds(1);

        public void Add(long amount = 1)
        {
            if (amount < 0) throw new ArgumentOutOfRangeException(nameof(amount), "a counter only rises");
            unsent += Math.Min(amount, long.MaxValue - unsent);
        }

        /// <summary>
        /// Completes when the server has answered for all that was added. After an outage longer than
        /// the call timeout it fails, and the counter goes on trying.
        /// </summary>
        public Task Flush() => client.Begin<bool>(reply =>
        {
            waiting.Add(reply);
            if (!isSending) Send();
        });

        internal void Tick(TimeSpan now)
        {
            if (isSending || (batch == null && unsent == 0)) return;
            dueAt = dueAt ?? now + Interval;
            if (dueAt <= now) Send();
        }

        void Send()
        {
            dueAt = null;
            if (batch == null)
            {
                answering.AddRange(waiting);
                waiting.Clear();
                if (unsent == 0)
                {
                    Settle(null);
                    return;
                }
                batch = new Json { { "id", TidingsClient.FreshId() }, { "counter", name }, { "amount", unsent } };
                unsent = 0;
            }
            isSending = true;
            client.Ask("increment", new Json { { "increments", new[] { batch } } }, new Reply<Json>(results => Settle(null), Settle));
        }

        void Settle(TidingsException error)
        {
            isSending = false;
            if (error != null && error.MayPass)
            {
                Answer(answering, error);
                Answer(waiting, error);
                return;
            }
            batch = null;
            refusal = error ?? refusal;
            if (answering.Count > 0)
            {
                Answer(answering, refusal);
                refusal = null;
            }
            if (waiting.Count > 0) Send();
        }

        static void Answer(List<Reply<bool>> flushes, TidingsException error)
        {
            foreach (Reply<bool> flush in flushes)
            {
                if (error == null) flush.Give(true);
                else flush.Fail(error);
            }
            flushes.Clear();
        }
    }
}
