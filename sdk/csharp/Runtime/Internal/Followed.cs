using System.Collections.Generic;

namespace Tidings
{
    /// <summary>Until Following, snapshots and updates belong to an earlier subscription and are dropped.</summary>
    enum Step
    {
        Unsent,
        Asked,
        Resuming,

        /// <summary>The server is to say whether it still follows the topic for this player.</summary>
        Offered,
        Following,
    }

    /// <summary>One topic, and where it stands with the server.</summary>
    sealed class Followed
    {
        readonly ClientEvents events;
        bool isStaleOnServer;

        // The frames still needed to catch up.
        long owed;
        long? seq;

        public Followed(string name, ClientEvents events)
        {
            Name = name;
            this.events = events;
        }

        public string Name { get; }
        public Step Step { get; set; }
        public TopicCopy Copy { get; private set; }

        /// <summary>The latest subscribe that was sent for it.</summary>
        public int AskedIn { get; set; }

        /// <summary>Whether the game subscribed to it. The server may have too.</summary>
        public bool IsAskedFor { get; set; }

        public bool IsAutomatic { get; set; }

        /// <summary>Whether it has been named on this connection, by either side.</summary>
        public bool IsKnownToServer { get; set; }

        /// <summary>What the game was last told.</summary>
        public bool IsShownStale { get; private set; }

        public List<Reply<TopicCopy>> Waiters { get; } = new List<Reply<TopicCopy>>();

        public Json Offer()
        {
            IsKnownToServer = true;
            return new Json { { "topic", Name }, { "version", Copy?.Version }, { "digests", Copy == null ? null : Patch.Digests(Copy.Cells) } };
        }

        public void Begin(long catchUp)
        {
            Step = Step.Following;
            owed = Copy == null ? 1 : catchUp;
            seq = null;
            SetStale(false);
        }

        public void Snapshot(Json snapshot)
        {
            if (Step != Step.Following) return;
            if (Copy != null)
            {
                Copy.Replace(snapshot, events);
            }
            else
            {
                Copy = new TopicCopy(Name, snapshot);
                events.OnLoaded(Copy);
                Waiters.ForEach(waiter => waiter.Give(Copy));
                Waiters.Clear();
            }
            Advance(snapshot);
        }

        /// <summary>False if a frame is missing before it.</summary>
        public bool Update(Json update)
        {
            if (Step != Step.Following) return true;
            if (Copy == null || (seq != null && update["seq"].Number != seq + 1)) return false;
            Copy.Apply(update, events);
            Advance(update);
            return true;
        }

        public void SetStale(bool isStale)
        {
            isStaleOnServer = isStale;
            ShowFreshness();
        }

        public void FallBackTo(Step step)
        {
            Step = step;
            ShowFreshness();
        }

        void Advance(Json frame)
        {
            owed--;
            seq = frame["seq"].Number ?? 0;
            ShowFreshness();
        }

        void ShowFreshness()
        {
            // A topic that is merely on its way is not stale, but one that was stays so until loaded.
            bool isBehind = (Step != Step.Following || owed > 0) && (Copy != null || IsShownStale);
            if (IsShownStale == (isBehind || isStaleOnServer)) return;
            IsShownStale = !IsShownStale;
            events.OnFreshness(Name, IsShownStale);
        }
    }
}
