using System;
using System.Collections.Generic;
using System.Linq;

namespace Tidings
{
    /// <summary>The topics that a client follows, and the commands that keep them coming.</summary>
    sealed class Topics
    {
        readonly Dictionary<string, Followed> topics = new Dictionary<string, Followed>();
        readonly SortedSet<string> toSubscribe = Names(), toUnsubscribe = Names();

        // Refused for a passing reason, and due again at retryAt.
        readonly SortedSet<string> toRetry = Names();

        // The topic of each subscribe whose reply still matters.
        readonly Dictionary<int, Followed> asked = new Dictionary<int, Followed>();

        readonly ClientEvents events;
        readonly Backoff backoff;
        TimeSpan? retryAt;

        // This connection's automatic subscriptions wait for "follow".
        bool owesFollow;
        int followId;

        // "resume" is a connection's first command about topics, and "follow" waits for its reply.
        bool mayResume;
        Resumption resumption;

        public Topics(ClientOptions options, ClientEvents events)
        {
            this.events = events;
            backoff = new Backoff(options);
        }

        List<Followed> Offered => topics.Values.Where(topic => topic.Step == Step.Offered).ToList();

        public TopicCopy Copy(string name) => topics.Find(name)?.Copy;

        public bool IsFresh(string name) => Copy(name) != null && !topics[name].IsShownStale;

        public void Subscribe(string name, Reply<TopicCopy> reply)
        {
            Followed topic = FindOrAdd(name);
            if (!topic.IsAskedFor)
            {
                topic.IsAskedFor = true;
                // From now on, the end of an automatic subscription is not the end of the topic.
                if (topic.Step != Step.Asked) topic.Step = Step.Unsent;
                toSubscribe.Add(name);
            }
            if (topic.Copy != null) reply.Give(topic.Copy);
            else topic.Waiters.Add(reply);
        }

        public void Unsubscribe(string name)
        {
            if (!topics.TryGetValue(name, out Followed topic)) return;
            Remove(topic, TidingsException.Invalid("unsubscribed before the topic was loaded"));
            if (topic.IsKnownToServer) toUnsubscribe.Add(name);
        }

        /// <summary>Says whether the next connection should hold its automatic subscriptions back.</summary>
        public bool PlanResume() => owesFollow = topics.Values.Any(topic => topic.IsAutomatic);

        public void Tick(TimeSpan now)
        {
            if (retryAt == null || now < retryAt) return;
            retryAt = null;
            toSubscribe.UnionWith(toRetry);
            toRetry.Clear();
        }

        public string NextFrame(int id)
        {
            if (mayResume && BeginResuming(id)) return Session.Frame(id, "resume", resumption.Pack());
            if (toUnsubscribe.Count > 0) return Session.Frame(id, "unsubscribe", new Json { { "topic", TakeFirst(toUnsubscribe) } });
            if (toSubscribe.Count > 0)
            {
                Followed topic = topics[TakeFirst(toSubscribe)];
                asked.Remove(topic.AskedIn);
                asked[id] = topic;
                topic.AskedIn = id;
                topic.Step = Step.Asked;
                return Session.Frame(id, "subscribe", topic.Offer());
            }
            if (!owesFollow || resumption != null) return null;
            owesFollow = false;
            followId = id;
            return Session.Frame(id, "follow", new Json { { "topics", Offered.ConvertAll(topic => topic.Offer()) } });
        }

        /// <summary>Ignores the kinds of frame that are not about topics.</summary>
        public void Receive(int id, string kind, Json body, TimeSpan now)
        {
            string name = body["topic"].Text ?? "";
            Followed topic = topics.Find(name);
            switch (kind)
            {
                case "subscribed":
                    TakeAsked(id)?.Begin(body["catchUp"].Number ?? 0);
                    if (toRetry.Count == 0) backoff.Reset();
                    break;
                case "resumed":
                    if (id == resumption?.Id) EndResuming(resumption.Confirmed(body));
                    break;
                case "following":
                    Following(FindOrAdd(name), body["catchUp"].Number ?? 0);
                    break;
                case "followed":
                    Drop(body["dropped"].Map(dropped => topics.Find(dropped.Text)), now);
                    break;
                case "snapshot":
                    topic?.Snapshot(body);
                    break;
                case "update":
                    if (topic == null || topic.Update(body)) break;
                    topic.FallBackTo(Step.Unsent);
                    toSubscribe.Add(name);
                    break;
                case "stale":
                case "fresh":
                    topic?.SetStale(kind == "stale");
                    break;
                case "unsubscribed":
                    if (id == 0) Ended(name, TidingsException.Read(body), now);
                    // The server may have begun to follow the topic while "unsubscribe" was on its way.
                    else if (topic != null && !topic.IsAskedFor) RetryOrEnd(topic, TidingsException.Invalid("the game unsubscribed"), now);
                    break;
            }
        }

        public void Refused(int id, TidingsException error, TimeSpan now)
        {
            if (asked.ContainsKey(id))
            {
                RetryOrEnd(TakeAsked(id), error, now);
            }
            else if (id == resumption?.Id)
            {
                EndResuming(Enumerable.Empty<Followed>());
            }
            else if (id == followId)
            {
                // They were too many to resume, so they start afresh.
                owesFollow = Offered.Count > 0;
                Drop(Offered, now);
            }
        }

        public void ConnectionLost()
        {
            asked.Clear();
            toUnsubscribe.Clear();
            toRetry.Clear();
            toSubscribe.Clear();
            retryAt = null;
            resumption = null;
            mayResume = true;
            foreach (Followed topic in topics.Values)
            {
                topic.IsKnownToServer = false;
                topic.FallBackTo(topic.IsAskedFor ? Step.Unsent : Step.Offered);
                if (topic.IsAskedFor) toSubscribe.Add(topic.Name);
            }
        }

        public void FailAll(TidingsException reason) => topics.Values.ToList().ForEach(topic => Remove(topic, reason));

        static SortedSet<string> Names() => new SortedSet<string>(StringComparer.Ordinal);

        static string TakeFirst(SortedSet<string> names)
        {
            string first = names.Min;
            names.Remove(first);
            return first;
        }

        static void Following(Followed topic, long catchUp)
        {
            topic.IsAutomatic = topic.IsKnownToServer = true;
            if (topic.Step == Step.Asked || topic.Step == Step.Resuming) return;
            // Unless it was offered, the server was given no version, so a snapshot follows.
            topic.Begin(topic.Step == Step.Offered ? catchUp : 1);
        }

        Followed FindOrAdd(string name) => topics.Find(name) ?? (topics[name] = new Followed(name, events));

        Followed TakeAsked(int id) => asked.TryGetValue(id, out Followed topic) && asked.Remove(id) ? topic : null;

        bool BeginResuming(int id)
        {
            mayResume = false;
            resumption = Resumption.Plan(id, topics.Values);
            if (resumption == null) return false;
            foreach (Followed topic in resumption.Held)
            {
                topic.Step = Step.Resuming;
                topic.IsKnownToServer = true;
                toSubscribe.Remove(topic.Name);
            }
            return true;
        }

        // The others go the long way. The game may have dropped or asked for any of them meanwhile.
        void EndResuming(IEnumerable<Followed> confirmed)
        {
            var resumed = new HashSet<Followed>(confirmed);
            foreach (Followed topic in resumption.Held)
            {
                if (topic.Step != Step.Resuming || topics.Find(topic.Name) != topic) continue;
                if (resumed.Contains(topic)) topic.Begin(0);
                else topic.Step = topic.IsAskedFor ? Step.Unsent : Step.Offered;
                if (topic.Step == Step.Unsent) toSubscribe.Add(topic.Name);
            }
            resumption = null;
        }

        void Drop(List<Followed> dropped, TimeSpan now)
        {
            var reason = new TidingsException(ErrorCode.NotFound, "the topic no longer concerns the player");
            foreach (Followed topic in dropped.Where(topic => topic?.Step == Step.Offered)) RetryOrEnd(topic, reason, now);
        }

        void Ended(string name, TidingsException reason, TimeSpan now)
        {
            if (topics.TryGetValue(name, out Followed topic))
            {
                if (topic.Step == Step.Following || topic.Step == Step.Offered) RetryOrEnd(topic, reason, now);
            }
            else if (reason.IsRetryable && !toUnsubscribe.Contains(name))
            {
                // An automatic subscription could not begin, and the server will not try again.
                FindOrAdd(name).IsAutomatic = true;
                RetryOrEnd(topics[name], reason, now);
            }
        }

        void RetryOrEnd(Followed topic, TidingsException reason, TimeSpan now)
        {
            if (reason.MayPass || reason.Code == ErrorCode.TokenExpired)
            {
                topic.FallBackTo(Step.Unsent);
                toRetry.Add(topic.Name);
                retryAt = retryAt ?? now + backoff.NextDelay();
                return;
            }
            // A caller of Subscribe gets the reason, and then no event is due unless one has named the topic.
            if (topic.Waiters.Count == 0 || topic.IsShownStale) events.OnEnded(topic.Name, reason);
            Remove(topic, reason);
        }

        void Remove(Followed topic, TidingsException reason)
        {
            topics.Remove(topic.Name);
            toSubscribe.Remove(topic.Name);
            toRetry.Remove(topic.Name);
            asked.Remove(topic.AskedIn);
            topic.Waiters.ForEach(waiter => waiter.Fail(reason));
        }
    }
}
